#!/usr/bin/env bash
# Installs the package from the sdist, and then from the committed tree's git URL.
# STRETTO_TEST_TORCH may pin torch.
if [[ ${STRETTO_TEST_INSTALL:-n} != y ]]; then
  echo "installing with pip compiles everything twice more: set STRETTO_TEST_INSTALL=y" && exit 77
fi
source "$(dirname "$0")/installed.sh"

succeeds pip install "${STRETTO_TEST_TORCH:-torch}" numpy build
succeeds python -m build --sdist --outdir . "$STRETTO_SOURCE"
succeeds pip install stretto-*.tar.gz
install_works

succeeds pip uninstall --yes stretto
succeeds pip install --no-cache-dir "git+file://$STRETTO_SOURCE"
install_works
