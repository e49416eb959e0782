# shellcheck shell=bash
# What the Python tests' scripts share. STRETTO_PYTHON names an interpreter that has torch, pytest
# and transformers.
source "$STRETTO_SOURCE/test/tools/expect.sh"

[[ -n ${STRETTO_PYTHON:-} ]] || skip "STRETTO_PYTHON does not name a Python that has torch"
if is_sanitized; then skip "Python cannot load a sanitized library"; fi
export LC_ALL=C.UTF-8

run_pytest() { # DEVICE
  make --silent -C "$STRETTO_BUILD" python PYTHON="$STRETTO_PYTHON"
  cd "$STRETTO_SOURCE" || exit
  PYTHONPATH=$STRETTO_BUILD/python "$STRETTO_PYTHON" -m pytest --quiet test/python --device "$1"
}
