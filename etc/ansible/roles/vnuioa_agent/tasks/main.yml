---
- name: Check the variables
  ansible.builtin.assert:
    that:
      - vnuioa_agent_method in ['docker', 'podman', 'venv']
      - vnuioa_agent_state in ['present', 'absent']
      - vnuioa_agent_mode in ['observe', 'enforce']
      - vnuioa_agent_state == 'absent' or vnuioa_agent_method != 'venv' or vnuioa_agent_wheel | length > 0
      - vnuioa_agent_state == 'absent' or vnuioa_agent_method == 'venv' or vnuioa_agent_image | length > 0
      - vnuioa_agent_method == 'venv' or vnuioa_agent_nova_config_files | length == 0
    quiet: true

- name: Deploy or remove the agent
  ansible.builtin.include_tasks:
    file: "{{ 'deploy' if vnuioa_agent_state == 'present' else 'remove' }}.yml"
