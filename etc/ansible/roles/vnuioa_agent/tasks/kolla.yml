---
# Kolla's settings can move these directories, and can leave libvirt on the host, with no container.
# Both containers mount a directory of configuration, so the one that we want comes last.
# The format is a Go template, which the linter takes for Jinja.
- name: Read the mounts of nova_libvirt and nova_compute # noqa: jinja[invalid]
  ansible.builtin.command:
    argv:
      - "{{ vnuioa_agent_method }}"
      - container
      - inspect
      - !unsafe "--format={{.Name}} {{json .Mounts}}"
      - nova_libvirt
      - nova_compute
  register: vnuioa_agent_kolla_containers
  changed_when: false
  failed_when: false
  check_mode: false

- name: Check that this engine runs Kolla's nova-compute
  ansible.builtin.assert:
    that: vnuioa_agent_kolla_containers.stdout is search('(?m)^/?nova_compute ')
    fail_msg: >-
      {{ vnuioa_agent_method }} has no container nova_compute on this host.
      Set vnuioa_agent_method to Kolla's kolla_container_engine.
      {{ vnuioa_agent_kolla_containers.stderr | default(vnuioa_agent_kolla_containers.msg | default(''), true) }}
    quiet: true
