#!/usr/bin/env bash
# Runs released frameworks on Stretto. STRETTO_TEST_FRAMEWORKS names a Python that has them, and the
# torch of STRETTO_PYTHON. A framework that it lacks is skipped.
source "$(dirname "$0")/../python/pytest.sh"

[[ -n ${STRETTO_TEST_FRAMEWORKS:-} ]] ||
  skip "these take minutes: set STRETTO_TEST_FRAMEWORKS to a Python that has the frameworks"
make --silent -C "$STRETTO_BUILD" python PYTHON="$STRETTO_PYTHON"
cd "$STRETTO_SOURCE" || exit
PYTHONPATH=$STRETTO_BUILD/python "$STRETTO_TEST_FRAMEWORKS" -m pytest --quiet test/frameworks
