#!/bin/sh
# Runs one of the sweeps beside this file, and then reports on it:
#   benchmark/sweep.sh glue_table|transfer_grid|multitask [--overrides TEXT] ...
# Runs go to $JIANT_PROJECT_PREFIX/$SWEEP_NAME, by default runs/<name>.
# Repeat the command to resume.
set -eu

name=${1:?give glue_table, transfer_grid or multitask}
shift
here=$(dirname "$0")
export JIANT_PROJECT_PREFIX="${JIANT_PROJECT_PREFIX:-runs}" SWEEP_NAME="${SWEEP_NAME:-$name}"

"${PYTHON:-python}" "$here/../main.py" sweep --config "$here/$name.conf" "$@" \
    --overrides 'project_dir = ${JIANT_PROJECT_PREFIX}, exp_name = ${SWEEP_NAME}'
case " $* " in *" --dry-run "*) exit ;; esac
"${PYTHON:-python}" "$here/../main.py" report "$JIANT_PROJECT_PREFIX/$SWEEP_NAME"
