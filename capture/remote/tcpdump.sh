# Stands in for the agent with the host's own tools. Each line of input is a command, and when none comes for ten
# seconds everything ends.
serve() {
	trap 'kill $capturing $running 2>/dev/null' EXIT
	trap 'exit 1' HUP PIPE TERM
	capturing= running= limit=
	PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin
	! timeout 5 true 2>/dev/null || limit='timeout 10'
	! has tcpdump || ! has awk || say capable "$(id -u)"
	tcpdump --immediate-mode --version >/dev/null 2>&1 && immediate=--immediate-mode || immediate=
	[ -z "$(ip -V 2>/dev/null)" ] || say addresses $(ip -o addr | sed -n 's|.* inet6* \([0-9a-f.:]*\).*|\1|p')
	[ ! -r /proc/self/ns/net ] || say identity "$(cat /proc/sys/kernel/random/boot_id)$(readlink /proc/self/ns/net)"
	say done
	while line=$($limit sh -c 'IFS= read -r line && printf %s "$line"'); do eval "$line"; done
	exit
}

has() { command -v "$1" >/dev/null; }

clock() { date +%s.%N; }

# The kernel loads a module for whoever asks about it, so each tool runs only where its module is there already.
loaded() {
	[ ! -e /proc/modules ] || grep -q "^$1 " /proc/modules ||
		grep -qs "/$1.ko" "/lib/modules/$(uname -r)/modules.builtin"
}

save() {
	file=$1
	shift
	say saving
	if "$@" 3>&2 2>/dev/null >&3; then say file "$file"; else say missing "$file"; fi
}

show() { for each; do [ ! -e "$each" ] || cat "$each"; done; }

rules() {
	legacy=${1}tables-legacy-save
	has $legacy || legacy=${1}tables-save
	if loaded nft_compat && has ${1}tables-nft-save; then ${1}tables-nft-save -c || return; fi
	! grep -qs . /proc/net/${1}_tables_names || $legacy -c
}

connections() { cat /proc/net/nf_conntrack || { loaded nf_conntrack_netlink && conntrack -L -o extended; }; }

settings() {
	names='(ip_|force_)?forward(ing)?|rp_filter|accept_(local|ra)|route_localnet|proxy_arp|arp_(announce|ignore)|src_valid_mark'
	names=$names'|disable_ipv6|mtu|use_tempaddr|bridge-nf-.*|somaxconn|fib_multipath_hash_policy|icmp_(echo_ignore_all|ratelimit)'
	names=$names'|ip_local_(port_range|reserved_ports)|ip_no_pmtu_disc|default[.]gc_thresh3|vs[.].*'
	names=$names'|tcp_(abort_on_overflow|mtu_probing|syncookies|tw_recycle)|nf_conntrack_(checksum|count|max|tcp_.*)'
	sysctl -a -r "^net[.].*[.]($names)\$"
}

save_counted() {
	save "iptables-save.txt" rules ip
	save "ip6tables-save.txt" rules ip6
	! loaded nf_tables || save "nft.json" nft -j list ruleset
	! loaded ip_set || ! has ipset || save "ipset.txt" ipset save
	save "counters.txt" show /proc/net/snmp /proc/net/netstat /proc/net/snmp6 /proc/net/stat/nf_conntrack /proc/net/xfrm_stat
	! has wg || save wg.txt env WG_HIDE_KEYS=always wg show
}

save_connections() {
	[ ! -e /proc/sys/net/netfilter/nf_conntrack_count ] || save conntrack.txt connections
	[ ! -e /proc/net/ip_vs_conn ] || save ipvs-conn.txt cat /proc/net/ip_vs_conn
}

save_all() {
	save_counted
	save ip-addr.json ip -d -j addr
	save ip-route.json ip -j route show table all
	save ip-rule.json ip -j rule
	save ip6-rule.json ip -6 -j rule
	save ip-neigh.json ip -j neigh
	! has bridge || save bridge-fdb.json bridge -j fdb
	! loaded xfrm_user || save ip-xfrm-policy.txt ip xfrm policy
	save sysctl.txt settings
	! { loaded tcp_diag && loaded udp_diag; } || save ss.txt ss -lntu
	[ ! -e /proc/net/ip_vs ] || save ipvs.txt cat /proc/net/ip_vs
}

# Arguments: the snapshot length, the expression, headers.awk, and its lists of VXLAN and DNS ports.
capture() {
	# mawk would otherwise wait for a full buffer of input.
	[ -z "$(awk -W interactive 'BEGIN {}' 2>&1 </dev/null)" ] && unbuffered='-W interactive' || unbuffered=
	begin
	{
		sh -c 'echo "process $$"; exec "$@"' sh tcpdump -i any -p -nn -l -q -tt -xx $immediate -B 8192 -s "$1" "$2" 2>&1 |
			awk $unbuffered -v mark=$mark -v snap="$1" -v vxlan="$4" -v dns="$5" "$3"
		echo end
		say tcpdump ended
	} </dev/null &
}

# Without immediate mode, the kernel holds packets back for up to a second.
end_capture() {
	if [ -n "$immediate" ]; then sleep 0.1 2>/dev/null || sleep 1; else sleep 2; fi
	kill $capturing
	capturing=
}

# Arguments: the login user's process, a network namespace or "", a resolv.conf or "", and the command.
run() {
	login=$1 netns=$2 resolver=$3
	shift 3
	path=$(tr '\0' '\n' 2>/dev/null </proc/"$login"/environ | sed -n 's/^PATH=//p')
	set -- env PATH="${path:-$PATH}" HOME="$PWD" sh -c 'exec "$@"' sh "$@"
	if strace -o /dev/null -yy true 2>/dev/null; then
		say tracing
		set -- strace -f -qq -ttt -T -yy -s 0 -e signal=none -e trace=network,read,write ${SUDO_USER:+-u "$SUDO_USER"} \
			-o "|while IFS= read -r call; do printf '@%s call %s\n' $mark \"\$call\"; done >&2" "$@"
	elif [ -n "$SUDO_USER" ]; then
		set -- sudo -u "$SUDO_USER" "$@"
	fi
	# The file is staged on a tmpfs that only this mount namespace has.
	[ -z "$resolver" ] || set -- unshare -m sh -c 'mount -t tmpfs tmpfs /sys && (umask 022 && printf %s "$0" >/sys/file) &&
		mount --bind /sys/file /etc/resolv.conf && umount -l /sys && exec "$@"' "$resolver" "$@"
	case $netns in
	'') ;;
	/*) set -- nsenter --net="$netns" "$@" ;;
	*) set -- ip netns exec "$netns" "$@" ;;
	esac
	! has setsid || set -- setsid "$@"
	(
		trap 'kill -s TERM -- -$! $! 2>/dev/null && sleep 0.2 2>/dev/null' TERM
		say began "$(clock)"
		"$@" </dev/null >&2 &
		say session $!
		wait $!
		status=$?
		kill -s KILL -- -$! 2>/dev/null
		say exit $status "$(clock)"
	) &
	running=$!
}

# Reports the open Internet sockets of a process and of its session, each as STATE:INODE.
list_sockets() {
	say sockets $(for stat in $(grep -lsE "^$1 |\) . [0-9]+ [0-9]+ $1 " /proc/[0-9]*/stat); do
		inodes=$(ls -l "${stat%stat}fd" | sed -n 's/.*socket:\[\([0-9]*\)\]$/\1/p' | tr '\n' ' ')
		[ -n "$inodes" ] && cd "${stat%stat}net" || continue
		awk -v own=" $inodes" 'index(own, " " $10 " ") { print (FILENAME ~ /tcp/ ? $4 : "datagram") ":" $10 }' \
			$(ls tcp tcp6 udp udp6 icmp icmp6 raw raw6)
	done 2>/dev/null)
}

# Reports the network namespace that has an address.
find_pod() {
	for each in /var/run/netns/* /var/run/docker/netns/* $(lsns -n -t net -o PID 2>/dev/null | sed 's|[^0-9]||g; s|.*|/proc/&/ns/net|'); do
		if nsenter --net="$each" ip -o addr 2>/dev/null | grep -qF " $1/"; then say netns "$each" && return; fi
	done
	say netns
}
