#!/usr/bin/env bash
# The runs behind docs/papers.md, sized for a CPU. Each resumes by fold, and is skipped once it is finished.
#   benchmarks/papers.sh DATA_FOLDER [NAME...]
set -euo pipefail
data=$1
shift
here=$(dirname "$0")
feedlabel=${FEEDLABEL:-$here/../scripts/feedlabel}

# The departures from the papers, besides bfloat16 where the hardware has it.
quick=(--set training.freeze_embeddings=true --set training.attention_dropout=0)

cv() { $feedlabel train cv --protocol paper --out "$here/results/$name" "${quick[@]}" "$@"; }
grid() { $feedlabel train grid --out "$here/results/$name" "${quick[@]}" "$@"; }
horne() { cv "$data/articles/horne.jsonl" --only fake --only satire --folds 5 --recipe "$1" --set "fields=$2"; }

[ $# -gt 0 ] || set -- horne-{single,multi}-cls-{title,body} twitter15 golbeck-{multi-cls,methods} veracity-hartl
for name; do
  case $name in
    horne-single-cls-title) horne single-cls title ;;
    horne-single-cls-body) horne single-cls body ;;
    horne-multi-cls-title) horne multi-cls title ;;
    horne-multi-cls-body) horne multi-cls body ;;
    twitter15) cv "$data/tweets/twitter15.jsonl" --recipe single-cls --folds 3 --epochs 5 ;;
    golbeck-multi-cls) cv "$data/articles/golbeck.jsonl" --recipe multi-cls --folds 10 ;;
    golbeck-methods) grid "$data/articles/golbeck.jsonl" --grid "$here/golbeck-methods.toml" ;;
    veracity-hartl) grid "$data/articles/veracity-buzzfeed.jsonl" --most-per-label 210 --grid "$here/veracity-hartl.toml" ;;
    *) echo "No run named $name." >&2 && exit 2 ;;
  esac
done
