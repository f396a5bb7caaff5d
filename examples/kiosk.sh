#!/bin/bash
# A kiosk whose visitors want ice cream in the sun and soup in the rain. docs/live.md uses it.
# Usage: bash kiosk.sh VISITORS 'FURTHER FIELDS OF EACH DECISION'
set -e
model=${POLICYSERVE_URL:-localhost:8000}/v1/models/kiosk
weathers=(sun rain) wishes=("ice cream" soup) group=25 sales=0

for ((turn = 0; turn * group < $1; turn++)); do
    # For each number in the brackets, curl makes one request.
    decisions=$(curl -s "$model/decisions#[1-$group]" -w '\n' -d "{\"observation\": \"${weathers[turn % 2]}\", $2}")
    outcomes=
    while read -r decision; do
        [[ $decision =~ \"id\":\"([^\"]+)\" ]] || { echo "A decision failed: $decision" >&2; exit 1; }
        if [[ $decision == *"${wishes[turn % 2]}"* ]]; then
            outcomes+=",{\"decision\": \"${BASH_REMATCH[1]}\", \"reward\": 1}" sales=$((sales + 1))
        fi
    done <<< "$decisions"
    [[ -z $outcomes ]] || curl -sSf "$model/outcomes" -d "{\"outcomes\": [${outcomes#,}]}" -o /dev/null
done

while curl -s "$model/experience" | grep -q '"pending":[1-9]'; do sleep 0.2; done
echo "$sales of $((turn * group)) visitors bought."
