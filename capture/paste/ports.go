package paste

import "sync"

// portNames holds the names that IANA, Debian, Red Hat and macOS give to the ports in common use. The machine that reads
// a paste may know other names than the one that printed it, so its own /etc/services is not asked.
//
// Some systems call 591 and 8008 http-alt as well, but in practice it means 8080.
var portNames = sync.OnceValue(func() map[string]uint16 {
	return map[string]uint16{
		"echo": 7, "discard": 9, "daytime": 13, "ftp-data": 20, "fsp": 21, "ftp": 21, "ssh": 22, "telnet": 23,
		"smtp": 25, "time": 37, "nicname": 43, "whois": 43, "tacacs": 49, "domain": 53, "bootps": 67, "bootpc": 68,
		"tftp": 69, "gopher": 70, "finger": 79, "http": 80, "www": 80, "www-http": 80, "xfer": 82, "mit-ml-dev": 83,
		"ctf": 84, "kerberos": 88, "pop3": 110, "sunrpc": 111, "auth": 113, "ident": 113, "nntp": 119, "ntp": 123,
		"epmap": 135, "netbios-ns": 137, "netbios-dgm": 138, "netbios-ssn": 139, "imap": 143, "imap2": 143,
		"snmp": 161, "snmp-trap": 162, "snmptrap": 162, "bgp": 179, "ldap": 389, "https": 443, "snpp": 444,
		"microsoft-ds": 445, "kpasswd": 464, "igmpv3lite": 465, "submissions": 465, "urd": 465, "isakmp": 500,
		"biff": 512, "comsat": 512, "exec": 512, "login": 513, "who": 513, "shell": 514, "syslog": 514, "printer": 515,
		"efs": 520, "route": 520, "router": 520, "dhcpv6-client": 546, "dhcpv6-server": 547, "rtsp": 554,
		"submission": 587, "ipp": 631, "ldaps": 636, "domain-s": 853, "rsync": 873, "ftps-data": 989, "ftps": 990,
		"imaps": 993, "pop3s": 995, "socks": 1080, "rmiregistry": 1099, "openvpn": 1194, "search-agent": 1234,
		"ms-sql-s": 1433, "ms-sql-m": 1434, "ncube-lm": 1521, "l2f": 1701, "pptp": 1723, "radius": 1812,
		"radius-acct": 1813, "mqtt": 1883, "ssdp": 1900, "cisco-sccp": 2000, "nfs": 2049, "eforward": 2181,
		"EtherNet-IP-1": 2222, "EtherNet/IP-1": 2222, "docker": 2375, "docker-s": 2376, "swarm": 2377,
		"etcd-client": 2379, "etcd-server": 2380, "hbci": 3000, "origo-native": 3001, "opcon-xps": 3100,
		"ndl-aas": 3128, "squid": 3128, "iscsi-target": 3260, "ceph": 3300, "mysql": 3306, "dec-notes": 3333,
		"ms-wbt-server": 3389, "stun": 3478, "svn": 3690, "bfd-control": 3784, "terabase": 4000, "newoak": 4001,
		"epmd": 4369, "pharos": 4443, "krb524": 4444, "nv-video": 4444, "ipsec-nat-t": 4500, "tram": 4567,
		"vxlan": 4789, "commplex-main": 5000, "commplex-link": 5001, "rfe": 5002, "sip": 5060, "sip-tls": 5061,
		"sips": 5061, "targus-getdata1": 5201, "xmpp-client": 5222, "mdns": 5353, "llmnr": 5355, "postgres": 5432,
		"postgresql": 5432, "apsolab-tags": 5473, "personal-agent": 5555, "rplay": 5555, "esmagent": 5601,
		"nrpe": 5666, "amqps": 5671, "amqp": 5672, "rfb": 5900, "couchdb": 5984, "x11": 6000, "geneve": 6081,
		"redis": 6379, "sun-sr-https": 6443, "syslog-tls": 6514, "cisco-vpath-tun": 6633, "ovsdb": 6640,
		"openflow": 6653, "ircu-2": 6666, "ircd": 6667, "bfd-lag": 6784, "radg": 6789, "afs3-fileserver": 7000,
		"bbs": 7000, "afs3-callback": 7001, "arcp": 7070, "cbt": 7777, "irdmi": 8000, "vcom-tunnel": 8001,
		"teradataordbms": 8002, "http-alt": 8080, "webcache": 8080, "sunproxyadmin": 8081, "tproxy": 8081,
		"us-cli": 8082, "us-srv": 8083, "d-s-n": 8086, "omniorb": 8088, "radan-http": 8088, "opsmessaging": 8090,
		"puppet": 8140, "intermapper": 8181, "trivnet1": 8200, "tmi": 8300, "amberon": 8301, "pcsync-https": 8443,
		"otv": 8472, "fmtp": 8500, "asterix": 8600, "msgsrvr": 8787, "secure-mqtt": 8883, "ddi-tcp-1": 8888,
		"ddi-udp-1": 8888, "ddi-tcp-2": 8889, "ddi-udp-2": 8889, "sunwebadmins": 8989, "cslistener": 9000,
		"etlservicemgr": 9001, "dynamid": 9002, "glrpc": 9080, "websm": 9090, "xmltec-xmlmail": 9091,
		"XmlIpcRegSvc": 9092, "copycat": 9093, "hp-pdl-datastr": 9100, "jetdirect": 9100, "wap-wsp": 9200,
		"vrace": 9300, "git": 9418, "tungsten-https": 9443, "monkeycom": 9898, "osm-appsrvr": 9990, "distinct": 9999,
		"ndmp": 10000, "webmin": 10000, "scp-config": 10001, "zabbix-agent": 10050, "zabbix-trapper": 10051,
		"amanda": 10080, "memcache": 11211, "italk": 12345, "dnp": 20000, "mongodb": 27017, "ndmps": 30000,
		"pago-services1": 30001, "pago-services2": 30002, "amicon-fpsu-ra": 30003, "amicon-fpsu-s": 30004,
		"rwp": 30100, "eldim": 31337, "pace-licensed": 31400, "plex": 32400,
	}
})
