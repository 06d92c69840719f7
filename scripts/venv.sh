# Sourced by the other scripts. Keeps a virtual environment in .venv, and puts it first on PATH.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Without cached bytecode, every process would start by compiling Sparkish.
unset PYTHONDONTWRITEBYTECODE

# Installs the comma-separated extras in $1, unless they were installed from the current pyproject.toml.
# $2 names another directory than .venv.
use_venv() {
  local extras=${1:-} venv=$ROOT/${2:-.venv} python=${PYTHON:-python3}
  if [[ ! -x $venv/bin/pip ]]; then
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Sparkish needs Python 3.11 or later. Set PYTHON to such an interpreter.")'
    "$python" -m venv "$venv"
  fi
  if ! cmp -s "$ROOT/pyproject.toml" "$venv/installed[$extras]"; then
    echo "Installing Sparkish${extras:+ [$extras]} in $venv" >&2
    if ! "$venv/bin/pip" install --editable "$ROOT${extras:+[$extras]}" &>"$venv/install.log"; then
      tail -n 30 "$venv/install.log" >&2
      exit 1
    fi
    cp "$ROOT/pyproject.toml" "$venv/installed[$extras]"
  fi
  export PATH=$venv/bin:$PATH
}
