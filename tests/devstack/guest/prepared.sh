# shellcheck shell=bash disable=SC2034
# Read by local.conf. The image holds all that DevStack would clone and install, so DevStack runs
# offline, except while it fetches and runs plugins.

OFFLINE=True

if ! declare -F devstack_run_plugins > /dev/null; then
    eval "devstack_$(declare -f fetch_plugins)"
    eval "devstack_$(declare -f run_plugins)"
fi

function fetch_plugins {
    # DevStack's own prefix forks twice for each line that it traces.
    PS4='+ ${BASH_SOURCE##*/}:${FUNCNAME:-main}:$LINENO: '
    OFFLINE=False devstack_fetch_plugins
}

function run_plugins {
    OFFLINE=False devstack_run_plugins "$@"
}
