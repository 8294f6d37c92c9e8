# shellcheck shell=bash
# Running the plugin's tests on each release of Nova, with that release's libraries.

# What Nova's and placement's test fixtures need, and our tests.
NOVA_TEST_TOOLS=(oslotest psutil stestr wsgi-intercept)
# Besides the scheduler's, the tests of what works without the agent extra.
PLAIN_TESTS=(
    tests.functional.agent.test_{cache,limits}
    tests.unit.cli.test_plan
    tests.unit.host.test_topology
    tests.unit.nova.test_{claim,weigher}
)

# Print a series' upper constraints from a file, or from a clone of openstack/requirements.
upper_constraints() {
    local source=$1 series=$2 ref
    [[ -d $source ]] || { cat "$source" && return; } || fail "cannot read $source"
    for ref in {origin/,}{stable,unmaintained}/"$series" "$series-eol"; do
        git -C "$source" show "$ref:upper-constraints.txt" 2> /dev/null || continue
        echo "Taking the constraints of $series from $ref" >&2
        return
    done
    fail "$source has no branch for $series with an upper-constraints.txt"
}

# Test one release, given as its line of nova-releases.txt. A backend may be named, or else "".
test_nova_release() {
    local only=$1 nova=$2 placement=$3 series=$4 day=$5 python=$6 backends=$7 caps=("${@:8}")
    local venv=.tox/nova$nova backend threads
    local wanted=("nova==$nova.*" "openstack-placement==$placement.*" "${NOVA_TEST_TOOLS[@]}")
    fresh_venv "$venv" "$python"
    if [[ ${VNUIOA_CONSTRAINTS:-} ]]; then
        upper_constraints "$VNUIOA_CONSTRAINTS" "$series"
    else
        printf '%s\n' "${wanted[@]}" "${caps[@]}" |
            uv pip compile - --python "$venv" --exclude-newer "$day" --no-header --no-annotate
    fi > "$venv/constraints.txt"
    # Libraries of Nova 31 and earlier import pkg_resources, which later setuptools lacks.
    ((nova > 31)) || echo 'setuptools<81' >> "$venv/constraints.txt"
    uv pip install --quiet --python "$venv" -c "$venv/constraints.txt" "${wanted[@]}" --editable .

    echo "Nova $nova: installing beside it, and the commands"
    VNUIOA_CLAIM_CASES=2000 "$venv/bin/python" -m unittest tests.install.beside_nova "${PLAIN_TESTS[@]}"
    for backend in ${only:-${backends//,/ }}; do
        echo "Nova $nova: scheduling with $backend"
        threads=$([[ $backend == threading ]] && echo true || echo false)
        OS_NOVA_DISABLE_EVENTLET_PATCHING=$threads PYTHON=$venv/bin/python \
            "$venv/bin/stestr" --test-path tests/functional/scheduler run --concurrency "$(nproc)" \
            --abbreviate --suppress-attachments --exclude-regex test_domains
    done
}

# Test the releases that are named as NUMBER or NUMBER-BACKEND, or else all.
test_nova() {
    local name nova backend line all
    mapfile -t all < <(grep -oE '^[0-9]+' tools/nova-releases.txt)
    (($#)) || set -- "${all[@]}"
    for name; do
        IFS=- read -r nova backend <<< "$name"
        read -ra line < <(grep -E "^$nova .*\b$backend\b" tools/nova-releases.txt) ||
            fail "$name is not in tools/nova-releases.txt"
        test_nova_release "$backend" "${line[@]}"
    done
}
