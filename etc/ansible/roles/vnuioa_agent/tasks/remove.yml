---
- name: Find the agent's files
  ansible.builtin.find:
    paths: >-
      {{ ['/etc', '/etc/systemd/system', '/run', '/usr/local/sbin', '/var/lib']
         + ([] if vnuioa_agent_in_container else ['/opt']) }}
    patterns: [vnuioa, vnuioa-agent, vnuioa-agent.service]
    file_type: any
  register: vnuioa_agent_found

- name: Note their paths
  ansible.builtin.set_fact:
    vnuioa_agent_paths: "{{ vnuioa_agent_found.files | map(attribute='path') | sort }}"

- name: Stop the agent and undo its work
  when: vnuioa_agent_unit in vnuioa_agent_paths
  vars:
    # A host that was set up by hand has no link.
    vnuioa_agent_cli: "{{ vnuioa_agent_command if vnuioa_agent_command in vnuioa_agent_paths else '/opt/vnuioa/bin/vnuioa' }}"
  block:
    - name: Stop the agent
      ansible.builtin.systemd:
        name: vnuioa-agent
        enabled: false
        state: stopped

    # The agent may have died, or been told to keep its leases. If this fails, nothing is deleted.
    - name: Release any guest that is still confined
      ansible.builtin.command:
        cmd: "{{ vnuioa_agent_cli }} release --all"
        removes: /run/libvirt/qemu/*.pid
      register: vnuioa_agent_release
      changed_when: "'Released' in vnuioa_agent_release.stdout"

    - name: Delete the reports from placement
      ansible.builtin.command: "{{ vnuioa_agent_cli }} prune --all"
      throttle: 1
      register: vnuioa_agent_pruned
      changed_when: "'Deleted' in vnuioa_agent_pruned.stdout"
      when: vnuioa_agent_prune | bool

    - name: Delete the unit
      ansible.builtin.file:
        path: "{{ vnuioa_agent_unit }}"
        state: absent

    # The module `systemd` cannot clear a failure, which would keep the unit listed.
    - name: Have systemd forget the unit # noqa: command-instead-of-module
      ansible.builtin.shell: systemctl reset-failed vnuioa-agent; systemctl daemon-reload
      changed_when: true

# Those commands make the directories that they lack.
- name: Delete the other files
  ansible.builtin.file:
    path: "{{ item }}"
    state: absent
  loop: >-
    {{ (vnuioa_agent_paths + (['/run/vnuioa', '/var/lib/vnuioa'] if vnuioa_agent_paths else []))
       | unique | reject('eq', vnuioa_agent_unit) | list }}

- name: Delete the account
  ansible.builtin.user:
    name: vnuioa
    state: absent
  when: not vnuioa_agent_in_container

- name: Delete the images of every version
  when: vnuioa_agent_in_container
  block:
    - name: List the agent's images
      ansible.builtin.command: >-
        {{ vnuioa_agent_method }} images --quiet --filter label=org.opencontainers.image.title=vnuioa-agent
      register: vnuioa_agent_images
      changed_when: false
      check_mode: false

    - name: Delete the agent's images
      ansible.builtin.command:
        argv: "{{ [vnuioa_agent_method, 'rmi', '--force'] + vnuioa_agent_images.stdout_lines | unique }}"
      changed_when: true
      when: vnuioa_agent_images.stdout_lines | length > 0
