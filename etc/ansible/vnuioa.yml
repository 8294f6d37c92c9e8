---
# ansible-playbook -i INVENTORY etc/ansible/vnuioa.yml -e vnuioa_agent_method=docker -e vnuioa_agent_image=IMAGE
# The variables are described in roles/vnuioa_agent/defaults/main.yml.
- name: Deploy or remove the vNUIOA agent
  hosts: compute
  become: true
  gather_facts: false
  roles:
    - vnuioa_agent
