- name: ignored
  match: {executable: server, container: main}
  function: handle
  slower_than: 10ms
  until: finish
  still_running_after: 1s
  attribute: {user: arg1}
