# shellcheck shell=bash
# Set-up that the commands in this directory share. All that they make goes under .tox/.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

PYTHON=${PYTHON:-python3}


fail() {
    echo "$0: $*" >&2
    exit 1
}

# Install the Debian packages that bindep.txt lists for these profiles, or print how to.
# bindep itself cannot do it, as it needs Python's venv module to be installed first.
need_packages() {
    command -v dpkg-query > /dev/null || return 0
    local name selectors profile missing=()
    while read -r name selectors; do
        selectors=${selectors//[\[\]]/ }
        [[ $name && $name != \#* && $selectors != *platform:rpm* ]] || continue
        selectors=${selectors/platform:dpkg/}
        for profile in "$@"; do
            [[ $selectors != *" $profile "* ]] || selectors=
        done
        [[ -z ${selectors// /} ]] || continue
        dpkg-query -W -f '${Status}\n' "$name" 2> /dev/null | grep -q 'ok installed' ||
            missing+=("$name")
    done < bindep.txt
    ((${#missing[@]})) || return 0

    local as_root=(env DEBIAN_FRONTEND=noninteractive LC_ALL=C)
    if ((EUID != 0)); then
        sudo -n true 2> /dev/null ||
            fail "system packages are missing. Run: sudo apt-get install ${missing[*]}"
        as_root=(sudo "${as_root[@]}")
    fi
    echo "Installing ${missing[*]}" >&2
    # An unrelated source that is broken must not stop the install, so the update may fail.
    when_unlocked "${as_root[@]}" apt-get update -qq || true
    when_unlocked "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# Run apt-get, waiting up to half an hour for another to end. Its own option to wait covers only
# one of its three locks.
when_unlocked() {
    local output told='' deadline=$((SECONDS + 1800))
    until output=$("$@" 2>&1); do
        if [[ $output != *"Could not get lock"* ]] || ((SECONDS > deadline)); then
            echo "$output" >&2
            return 1
        fi
        [[ $told ]] || echo "Waiting for another apt to finish" >&2
        told=yes
        sleep 2
    done
}

# The demo and most tests use Nova 34, which needs a newer Python than we do.
need_python_for_nova() {
    command -v "$PYTHON" > /dev/null || fail "$PYTHON is missing; install Python 3.11 or later"
    "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "$("$PYTHON" -V) is too old; name Python 3.11 or later in PYTHON"
}

# Make the environment .tox/NAME with these pip arguments, unless it is there and up to date.
need_venv() (
    venv=.tox/$1
    shift
    # Two commands that start together would clear each other's environment.
    mkdir -p .tox
    exec 9> "$venv.lock"
    flock 9
    stamp=$(echo "$PWD $*" | cat - pyproject.toml | cksum)
    [[ ! -f $venv/stamp || $(< "$venv/stamp") != "$stamp" ]] || return 0
    echo "Setting up $venv; later runs skip this" >&2
    "$PYTHON" -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check "$@" >&2
    echo "$stamp" > "$venv/stamp"
)

# Print the path of a Python, given as a version such as 3.10, as a command, or as "any".
find_python() {
    local wanted=$1 python prefix=$PWD/.tox/python$1
    local candidates=("$wanted")
    if [[ $wanted == any ]]; then
        candidates=("$PYTHON")
    elif [[ $wanted =~ ^3\.[0-9]+$ ]]; then
        candidates=("python$wanted" "$prefix/bin/python")
        candidates+=("${PYENV_ROOT:-$HOME/.pyenv}/versions/$wanted".*/bin/python)
    fi
    for python in "${candidates[@]}"; do
        # A version manager's shim can be on the PATH and still not run.
        "$python" -c 'import sys; print(sys.executable)' 2> /dev/null && return
    done
    [[ $wanted =~ ^3\.[0-9]+$ ]] || fail "${candidates[0]} is no Python that runs"
    command -v micromamba > /dev/null ||
        fail "Python $wanted is missing; install python$wanted, or micromamba to have it fetched"
    echo "Getting Python $wanted from conda-forge" >&2
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "python=$wanted" >&2 ||
        fail "conda-forge has no Python $wanted for this machine"
    echo "$prefix/bin/python"
}

# Make an empty environment for a Python, and put uv on the PATH to fill it. Unlike pip, uv does so
# in seconds.
fresh_venv() {
    local python
    python=$(find_python "$2") || exit
    need_venv uv 'uv>=0.9'
    PATH=$PWD/.tox/uv/bin:$PATH
    uv venv --quiet --clear --python "$python" "$1"
}
