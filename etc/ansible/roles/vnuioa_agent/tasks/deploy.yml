---
- name: Look at Kolla's containers
  ansible.builtin.include_tasks: kolla.yml
  when: vnuioa_agent_in_container

# Nova's passwords stay on the host.
- name: Write vnuioa.conf
  vnuioa_conf:
    path: /etc/vnuioa/vnuioa.conf
    nova_directory: "{{ vnuioa_agent_nova_directory }}"
    nova_config_files: "{{ vnuioa_agent_nova_config_files }}"
    agent_mode: "{{ vnuioa_agent_mode }}"
    options: "{{ vnuioa_agent_options }}"

- name: Install the agent
  ansible.builtin.include_tasks:
    file: "{{ 'container' if vnuioa_agent_in_container else 'venv' }}.yml"

# The agent writes its lock as it starts. Unlike a handler, this outlasts a play that was cut short.
- name: Find what has changed since the agent started
  ansible.builtin.command:
    argv: >-
      {{ ['find', '/etc/vnuioa/vnuioa.conf', vnuioa_agent_unit,
          vnuioa_agent_command if vnuioa_agent_in_container else '/opt/vnuioa/bin/vnuioa',
          '-newer', '/run/vnuioa/agent.lock'] }}
  register: vnuioa_agent_newer
  changed_when: false
  failed_when: false
  check_mode: false

- name: Run the agent
  vars:
    vnuioa_agent_is_current: "{{ vnuioa_agent_newer.rc == 0 and vnuioa_agent_newer.stdout == '' }}"
  ansible.builtin.systemd:
    name: vnuioa-agent
    enabled: true
    daemon_reload: "{{ not vnuioa_agent_is_current }}"
    state: "{{ 'started' if vnuioa_agent_is_current else 'restarted' }}"
  when: not ansible_check_mode

- name: Wait until it has reached libvirt
  ansible.builtin.command: "{{ vnuioa_agent_command }} status --format json"
  register: vnuioa_agent_status
  until: >-
    vnuioa_agent_status.rc == 0
    and (vnuioa_agent_status.stdout | from_json).agent is string
    and 'libvirt' not in (vnuioa_agent_status.stdout | from_json).failing
  retries: 12
  delay: 5
  changed_when: false
  when: not ansible_check_mode
