/* What the kernel knows of a socket. A `struct sock` starts with its `struct sock_common`. */

#define TYPE_STREAM 1
#define RECEIVING_SHUT 1
#define BOTH_SHUT 3
#define NO_SPACE 4 /* SOCK_NOSPACE's bit */

static u16 sock_family(u64 sock)
{
	return kernel_word(sock + OFFSET_sock_common_skc_family);
}

/* The stream socket behind a descriptor of the current process, or 0. */
static u64 stream_of(u32 fd, u32 *inode_number)
{
	void *files = TYPED(void *, bpf_get_current_task_btf(), OFFSET_task_struct_files);
	void *table = TYPED(void *, files, OFFSET_files_struct_fdt);
	u64 file, inode, sock;

	if (fd >= TYPED(u32, table, OFFSET_fdtable_max_fds))
		return 0;
	file = kernel_word(TYPED(u64, table, OFFSET_fdtable_fd) + fd * 8ULL);
	inode = file ? kernel_word(file + OFFSET_file_f_inode) : 0;
	if (!inode || (kernel_word(inode + OFFSET_inode_i_mode) & S_IFMT) != S_IFSOCK)
		return 0;
	sock = sock_of(file);
	*inode_number = kernel_word(inode + OFFSET_inode_i_ino);
	return (u16)kernel_word(sock + OFFSET_sock_sk_type) == TYPE_STREAM ? sock : 0;
}

enum { SIDE_NEITHER, SIDE_ACCEPTED, SIDE_CONNECTED };

/* An accepted socket inherits its listener's backlog or name, however long ago that was. */
static u32 side_of(u64 sock)
{
	u16 family = sock_family(sock);

	if (family == AF_INET || family == AF_INET6)
		return (u32)kernel_word(sock + OFFSET_sock_sk_max_ack_backlog) ? SIDE_ACCEPTED
									       : SIDE_CONNECTED;
	if (family != AF_UNIX || OPTIONAL_unix_sock_peer < 0)
		return SIDE_NEITHER;
	if (kernel_word(sock + OPTIONAL_unix_sock_addr))
		return SIDE_ACCEPTED;
	return kernel_word(kernel_word(sock + OPTIONAL_unix_sock_peer) + OPTIONAL_unix_sock_addr)
		       ? SIDE_CONNECTED
		       : SIDE_NEITHER;
}

/* Returns a number that is the same for all connections to that peer. */
static u64 read_peer(struct peer_name *peer, u64 sock)
{
	u64 name, length, halves[2] = {0};

	__builtin_memset(peer, 0, sizeof(*peer));
	peer->family = sock_family(sock);
	if (peer->family == AF_UNIX) {
		name = kernel_word(kernel_word(sock + OPTIONAL_unix_sock_peer) + OPTIONAL_unix_sock_addr);
		length = (u32)kernel_word(name + OPTIONAL_unix_address_len) - 2ULL; /* less sun_family */
		OPAQUE(length);
		if (length <= sizeof(peer->address))
			bpf_probe_read_kernel(peer->address, length,
					      (void *)(name + OPTIONAL_unix_address_name + 2));
		return name;
	}
	peer->port = __builtin_bswap16(kernel_word(sock + OFFSET_sock_common_skc_dport));
	if (peer->family == AF_INET)
		halves[0] = (u32)kernel_word(sock + OFFSET_sock_common_skc_daddr);
	else
		bpf_probe_read_kernel(halves, 16, (void *)(sock + OPTIONAL_sock_common_skc_v6_daddr));
	__builtin_memcpy(peer->address, halves, 16);
	return ((halves[0] * 0x9e3779b97f4a7c15ULL + halves[1]) * 0x9e3779b97f4a7c15ULL) ^ peer->port;
}

static u16 local_port(u64 sock)
{
	u16 port = kernel_word(sock + OFFSET_inet_sock_inet_sport); /* a reset clears skc_num */

	return sock_family(sock) == AF_UNIX ? 0 : __builtin_bswap16(port);
}

static u8 shut_directions(u64 sock)
{
	return kernel_word(sock + OFFSET_sock_sk_shutdown) & BOTH_SHUT;
}

/* Whether the latest write ran out of room, because the peer is not reading as fast. */
static bool is_full(u64 sock)
{
	return kernel_word(kernel_word(sock + OFFSET_sock_sk_socket) + OFFSET_socket_flags) & NO_SPACE;
}

/*
 * After a write to a client that had sent its FIN. It may still be reading, and only on this host
 * does a reset say at once that it is not.
 */
static bool has_left(u64 sock)
{
	u64 addresses = kernel_word(sock + OFFSET_sock_common_skc_daddr);

	return shut_directions(sock) == BOTH_SHUT ||
	       (sock_family(sock) != AF_UNIX && addresses >> 32 != (u32)addresses);
}

/* When the bytes that were just read had arrived. */
static u64 arrival(u64 sock, u64 now)
{
	u64 *noted, since_packet;
	u32 received, jiffies;

	if (sock_family(sock) == AF_UNIX) {
		if ((noted = unix_arrivals.lookup(&sock)) && *noted) {
			now = smaller(*noted, now);
			*noted = 0;
		}
		return now;
	}
	/* TCP knows its latest data to a jiffy, and its latest packet of any kind to a microsecond. */
	received = kernel_word(sock + LAST_RECEIVED_IN_SOCK);
	jiffies = (u32)bpf_jiffies64() - received;
	since_packet = now - smaller(kernel_word(sock + OFFSET_tcp_sock_tcp_mstamp) * 1000, now);
	if ((s32)jiffies < 0)
		return now;
	if (since_packet + JIFFY < jiffies * (u64)JIFFY)
		since_packet = jiffies * (u64)JIFFY;
	return now - smaller(since_packet, smaller((jiffies + 1ULL) * JIFFY, now));
}

/* How often the current thread has gone to sleep. */
static u64 times_slept(void)
{
	return TYPED(u64, bpf_get_current_task_btf(), OFFSET_task_struct_nvcsw);
}

/* sk_data_ready(sock), in the writer. A Unix socket keeps no time of arrival. */
int on_data_ready(struct tracepoint_context *ctx)
{
	u64 sock = ctx->arguments[0], client, listener, now;
	u32 pid;

	if (sock_family(sock) != AF_UNIX || !kernel_word(sock + OPTIONAL_unix_sock_addr) ||
	    !(client = kernel_word(sock + OPTIONAL_unix_sock_peer)))
		return 0;
	/* The client knows who called listen. */
	listener = kernel_word(kernel_word(client + OFFSET_sock_sk_peer_pid) + OFFSET_pid_tasks);
	pid = listener ? visible_id(listener - OFFSET_task_struct_pid_links) : 0;
	if (!servers.lookup(&pid))
		return 0;
	now = bpf_ktime_get_ns();
	unix_arrivals.update(&sock, &now);
	return 0;
}
