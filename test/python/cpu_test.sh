#!/usr/bin/env bash
source "$(dirname "$0")/pytest.sh"

run_pytest cpu
