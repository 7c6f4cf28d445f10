#!/usr/bin/env bash
# The runs behind docs/accuracy.md. Each resumes by fold, and is skipped once it is finished.
#   benchmarks/best.sh DATA_FOLDER [NAME...]
set -euo pipefail
data=$1
shift
here=$(dirname "$0")
feedlabel=${FEEDLABEL:-$here/../scripts/feedlabel}
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
"$here/../scripts/setup"
"$here/../.venv/bin/python" "$here/../scripts/build_related.py" "$data" "$work/related.jsonl"

cv() { $feedlabel train cv --recipe best --related "$work/related.jsonl" --out "$here/results/$name" "$@"; }
golbeck() { cv "$data/articles/golbeck.jsonl" --folds 10 "$@"; }

[ $# -gt 0 ] || set -- golbeck-best{,-seed-43,-by-source} horne-best-body constraint-best
for name; do
  case $name in
    golbeck-best) golbeck ;;
    golbeck-best-seed-43) golbeck --seed 43 ;;
    golbeck-best-by-source) golbeck --group-column source ;;
    horne-best-body) cv "$data/articles/horne.jsonl" --only fake --only satire --folds 5 --set fields=body ;;
    constraint-best)
      mkdir -p "$here/results/$name"
      $feedlabel train fit "$data/tweets/constraint.train.jsonl" --recipe best --out "$work/best"
      $feedlabel train evaluate "$work/best" "$data/tweets/constraint.val.jsonl" >"$here/results/$name/scores.json"
      ;;
    *) echo "No run named $name." >&2 && exit 2 ;;
  esac
done
