---
galaxy_info:
  role_name: vnuioa_agent
  namespace: vnuioa
  author: The vNUIOA project
  description: Deploys the vNUIOA agent on compute hosts, beside Kolla or on its own
  license: Apache-2.0
  min_ansible_version: "2.14"
dependencies: []
