---
- name: Look for the image
  ansible.builtin.command:
    argv: ["{{ vnuioa_agent_method }}", image, inspect, "{{ vnuioa_agent_image }}"]
  register: vnuioa_agent_image_found
  changed_when: false
  failed_when: false
  check_mode: false

- name: Pull the image
  ansible.builtin.command:
    argv: ["{{ vnuioa_agent_method }}", pull, "{{ vnuioa_agent_image }}"]
  changed_when: true
  when: vnuioa_agent_image_found.rc != 0

- name: Install the command that starts a container
  ansible.builtin.template:
    src: vnuioa.sh.j2
    dest: "{{ vnuioa_agent_command }}"
    owner: root
    group: root
    mode: "0755"

- name: Install the container's unit
  ansible.builtin.template:
    src: vnuioa-agent.service.j2
    dest: "{{ vnuioa_agent_unit }}"
    owner: root
    group: root
    mode: "0644"
