#!/usr/bin/env bash
# Unpacks the kit that `pnpm kit` made, in place, and runs stages with it. Needs no Node and no
# network. See docs/contributing.md.
set -uo pipefail

usage() {
  cat <<'TEXT'
Usage: tooling/src/kit/run.sh [--logs FOLDER] [--limit SECONDS] STAGE...

Each stage is one shell command. It can use node, vitest, tsx, moraine and:
  tests [ARGUMENTS]       vitest
  gpu-tests [ARGUMENTS]   only the tests with "cuda" in their name
  sanitizer [ARGUMENTS]   those, under compute-sanitizer
  workload [ARGUMENTS]    writes the full-size synthetic model to $MODEL, unless it is there
  benchmarks [ARGUMENTS]  moraine bench on that model
  installed [ARGUMENTS]   moraine, from the tarballs that 'pnpm kit --installed' installed

A stage that fails, or passes the limit, does not stop the next one.
TEXT
}

tsx() { node --import=tsx --conditions=@moraine/source "$@"; }
moraine() { node bin/moraine.js "$@"; }
tests() { vitest run "$@"; }
# Without a GPU its tests would be skipped, and the stage would pass.
gpu-tests() { nvidia-smi -L && tests -t "$GPU_TESTS" --maxWorkers=1 "$@"; }
# The binding throws on every failed call, and some tests provoke one, so those are not reported.
sanitizer() {
  compute-sanitizer --tool "${SANITIZER_TOOL:-memcheck}" --target-processes all \
    --report-api-errors no --error-exitcode 1 --print-limit 20 \
    node node_modules/vitest/vitest.mjs run -t "$GPU_TESTS" --pool=threads --maxWorkers=1 "$@"
}
workload() {
  [[ -e $MODEL ]] || tsx tooling/src/synth/cli.ts full "$MODEL" "$@"
}
benchmarks() { workload && moraine bench "$MODEL" "$@"; }
# It runs outside the tree, where it cannot come upon the checkout's packages.
installed() (
  folder=$(mktemp -d) && trap 'rm -r "$folder"' EXIT &&
    decompress .kit/installed.tar.xz | tar -x --no-same-owner -C "$folder" &&
    cp packages/engine/demo/demo.gguf "$folder/node_modules/@moraine/engine/demo" &&
    "$folder/node_modules/.bin/moraine" "$@"
)

decompress() {
  if command -v xz >/dev/null; then
    xz -dc "$1"
  else
    python3 -c 'import lzma, shutil, sys; shutil.copyfileobj(lzma.open(sys.argv[1]), sys.stdout.buffer)' "$1"
  fi
}
untar() { tar -x --ignore-zeros --no-same-owner; }
install_node() { cat >"$home/bin/node" && chmod +x "$home/bin/node"; }

# Feeds a part of the kit to a command, unless this very part was unpacked before.
unpack() {
  local sum stamp="$home/$1.sum"
  sum=$(cksum <".kit/$1") || return
  [[ -e $stamp && $(<"$stamp") == "$sum" ]] && return
  decompress ".kit/$1" | "$2" && echo "$sum" >"$stamp"
}

unpack_kit() {
  mkdir -p "$home/bin"
  unpack node.xz install_node &
  unpack packages.tar.xz untar && unpack builds.tar.xz untar && wait $!
}

logs=.cache/kit/logs
limit=0
while [[ ${1:-} == -* ]]; do
  case $1 in
    --logs) logs=$(realpath -m "${2:?--logs needs a folder}") ;;
    --limit) limit=${2:?--limit needs seconds} ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
  esac
  shift 2
done
(($# > 0)) || { usage >&2 && exit 2; }

cd "$(dirname "$0")/../../.." || exit
home=$PWD/.cache/kit
# A checkout that pnpm has installed needs no kit, and keeps its own builds.
if [[ ! -e node_modules/.modules.yaml ]] && ! unpack_kit; then
  echo "Cannot unpack .kit/. Run 'pnpm kit', and copy that folder here with the tree." >&2
  exit 1
fi

export PATH="$home/bin:$PWD/node_modules/.bin:$PATH:/usr/local/cuda/bin"
export MODEL=${MODEL:-/dev/shm/moraine-full.gguf} GPU_TESTS='[Cc][Uu][Dd][Aa]' NO_COLOR=1
export -f tsx moraine tests gpu-tests sanitizer workload benchmarks installed decompress
mkdir -p "$logs"

summary=()
failed=0
for stage in "$@"; do
  word=${stage%% *}
  log="$logs/$((${#summary[@]} + 1))-${word//[^A-Za-z0-9-]/_}.log"
  echo "=== $stage"
  start=$SECONDS
  timeout --kill-after=5 "$limit" bash -o pipefail -c "$stage" </dev/null 2>&1 | tee "$log"
  status=${PIPESTATUS[0]}
  case $status in
    0) result=passed ;;
    124) result="TIMED OUT" failed=1 ;;
    *) result="FAILED ($status)" failed=1 ;;
  esac
  summary+=("$(printf '%-12s %4d s  %s' "$result" $((SECONDS - start)) "$stage")")
done

echo "=== Summary; logs are in $logs"
printf '%s\n' "${summary[@]}"
exit $failed
