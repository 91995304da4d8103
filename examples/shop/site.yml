# The machines share the folder `run`, so each file is named for its host.
- name: Configure the web servers
  hosts: web
  gather_facts: false
  tasks:
    - name: Set the number of workers
      ansible.builtin.copy:
        dest: "{{ playbook_dir }}/run/{{ inventory_hostname }}.conf"
        content: "workers = {{ workers }}\n"
        mode: "0644"

- name: Configure the load balancer
  hosts: lb
  gather_facts: false
  tasks:
    - name: List the web servers
      ansible.builtin.copy:
        dest: "{{ playbook_dir }}/run/lb.conf"
        content: "backends = {{ groups.web | map('extract', hostvars, 'ansible_host') | join(' ') }}\n"
        mode: "0644"
