# shellcheck shell=bash
# The vNUIOA plugin: the filter and weigher where n-sch runs, and the agent where n-cpu does.

function install_vnuioa {
    # The extra-spec validators need the package wherever n-api runs, so it is always installed.
    if is_service_enabled vnuioa-agent; then
        setup_develop "$VNUIOA_DIR" agent
    else
        setup_develop "$VNUIOA_DIR"
    fi
    # DevStack's environment is on neither the user's PATH nor sudo's.
    if [[ $GLOBAL_VENV == True ]]; then
        sudo ln -sf "$(get_python_exec_prefix)/vnuioa" "$VNUIOA_LINK"
    fi
}

# Add an entry to a list in [filter_scheduler], keeping what is there or else Nova's default.
function vnuioa_append_to_list {
    local option=$1 default=$2 entry=$3 list
    list=$(iniget "$NOVA_CONF" filter_scheduler "$option")
    list=${list:-$default}
    if [[ ,${list// /}, != *,$entry,* ]]; then
        iniset "$NOVA_CONF" filter_scheduler "$option" "$list,$entry"
    fi
}

function configure_vnuioa_scheduler {
    local ours=vnuioa_nova.filter.LocalityFilter available
    read -ra available <<< "$(iniget_multiline "$NOVA_CONF" filter_scheduler available_filters)"
    if [[ " ${available[*]} " != *" $ours "* ]]; then
        iniset_multiline "$NOVA_CONF" filter_scheduler available_filters \
            "${available[@]:-nova.scheduler.filters.all_filters}" $ours
    fi
    vnuioa_append_to_list enabled_filters "$NOVA_FILTERS" LocalityFilter
    vnuioa_append_to_list weight_classes nova.scheduler.weights.all_weighers \
        vnuioa_nova.weigher.LocalityWeigher
}

function configure_vnuioa_agent {
    sudo install -d -o "$STACK_USER" "$VNUIOA_CONF_DIR"
    install -m 600 /dev/null "$VNUIOA_CONF"
    iniset "$VNUIOA_CONF" DEFAULT mode "$VNUIOA_MODE"
    iniset "$VNUIOA_CONF" DEFAULT user "$STACK_USER"
    iniset "$VNUIOA_CONF" DEFAULT policy "$VNUIOA_POLICY"
    iniset "$VNUIOA_CONF" hardware nics "$VNUIOA_NICS"
    iniset "$VNUIOA_CONF" nova config_files "$NOVA_CPU_CONF"
    configure_placement_nova_compute "$VNUIOA_CONF"
    iniset "$VNUIOA_CONF" placement region_name "$REGION_NAME"
    iniset_rpc_backend vnuioa "$VNUIOA_CONF"
    iniset "$VNUIOA_CONF" oslo_messaging_notifications driver "$VNUIOA_NOTIFICATION_DRIVER"
    setup_logging "$VNUIOA_CONF"
}

function start_vnuioa_agent {
    # Have systemd wait until it is ready, or stack.sh could succeed with an agent that cannot start.
    mkdir -p "$SYSTEMD_DIR"
    iniset -sudo "$SYSTEMD_DIR/devstack@vnuioa-agent.service" Service Type notify
    # An agent that has died cannot let a starved guest out.
    iniset -sudo "$SYSTEMD_DIR/devstack@vnuioa-agent.service" Service ExecStopPost \
        "-$(get_python_exec_prefix)/vnuioa release --orphans --config-file $VNUIOA_CONF"
    # It starts as root to fork its helper, and so with no bytecode left in the stack user's checkout.
    run_process vnuioa-agent "$(get_python_exec_prefix)/vnuioa-agent --config-file $VNUIOA_CONF" \
        root root PYTHONDONTWRITEBYTECODE=1
}

# Watcher finds the strategy by its entry point, and shares the agents' bus, so it needs no option.
function add_vnuioa_audit_template {
    local create="openstack --os-cloud devstack-admin optimize audittemplate create vnuioa"
    # Its decision engine registers the strategy some time after it has started.
    test_with_retry "$create vnuioa_locality --strategy vnuioa_rebalance" \
        "Watcher has not loaded vNUIOA's strategy" "$SERVICE_TIMEOUT" 5
}

case "$1 ${2:-}" in
    "stack install")
        echo_summary "Installing vNUIOA"
        install_vnuioa
        ;;
    # Not earlier: lib/nova overwrites NOVA_FILTERS, and writes nova.conf anew.
    "stack post-config")
        echo_summary "Configuring vNUIOA"
        if is_service_enabled n-sch; then
            configure_vnuioa_scheduler
        fi
        if is_service_enabled vnuioa-agent; then
            configure_vnuioa_agent
        fi
        ;;
    # Not earlier: nova-cpu.conf is written as nova-compute starts.
    "stack extra")
        if is_service_enabled vnuioa-agent; then
            echo_summary "Starting vNUIOA"
            start_vnuioa_agent
        fi
        ;;
    # Not earlier: Watcher's own plugin may come after ours, and starts it in "extra".
    "stack test-config")
        if is_service_enabled watcher-decision-engine; then
            echo_summary "Adding vNUIOA's audit template to Watcher"
            add_vnuioa_audit_template
        fi
        ;;
    "unstack "*)
        stop_process vnuioa-agent
        ;;
    "clean "*)
        sudo rm -f "$VNUIOA_CONF"
        if [[ -L $VNUIOA_LINK ]]; then
            sudo rm "$VNUIOA_LINK"
        fi
        if [[ -d $VNUIOA_CONF_DIR ]]; then
            sudo rmdir --ignore-fail-on-non-empty "$VNUIOA_CONF_DIR"
        fi
        ;;
esac
