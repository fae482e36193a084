# shellcheck shell=bash
# What every script starts with: strict mode, the tools' folder on PATH, and `fail`.
set -euo pipefail
shopt -s inherit_errexit 2>/dev/null || true # macOS's bash lacks it

# Root's tools stay out of its home, because PostgreSQL runs as another user.
if [[ $EUID == 0 ]]; then
  TOOLS=${TEST_TOOLS:-/opt/hostpool-tools}
else
  TOOLS=${TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/hostpool-tools}
fi
PATH=$TOOLS/bin:$PATH:/usr/sbin:/sbin

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}
