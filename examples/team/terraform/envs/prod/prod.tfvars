web_servers = 2
