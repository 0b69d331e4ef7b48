/* A slow request's status, peer and port, from the server's own structures and not the handler's. */

struct go_writer {
	u32 type;
	u16 status, connection; /* offsets in the writer; for HTTP/2, in what it points to first */
	u16 peer, socket;       /* in that connection */
};

/* replies.py puts it in place of the operand's offsets. */
struct go_reply {
	struct go_writer http1, http2;
	u32 tls, tcp, tcp_address;
	u16 local_address, port;
};

static s64 read_reply(struct operand_fetch *operand, u8 *buffer)
{
	struct go_reply *layout = (void *)operand->offsets;
	struct go_writer *writer = &layout->http1;
	u64 connection = ((u64 *)buffer)[0], state = ((u64 *)buffer)[1], address, peer[2], size;
	u16 status = 0;

	if (writer->type) { /* else the register is the connection, and not a writer's itab */
		u32 type = user_word(connection + 16);

		if (type != writer->type) {
			writer = &layout->http2;
			state = user_word(state);
		}
		if (!type || type != writer->type ||
		    bpf_probe_read_user(&status, sizeof(status), (void *)(state + writer->status)))
			return -1;
		status = status ?: 200; /* which the server sends for a handler that wrote nothing */
		connection = user_word(state + writer->connection);
	}
	address = go_socket(connection + writer->socket, layout->tls, layout->tcp) +
		  layout->local_address;
	((u16 *)buffer)[0] = status;
	((u16 *)buffer)[1] = layout->tcp && go_type_hash(address) == layout->tcp_address
				     ? user_word(user_word(address + 8) + layout->port)
				     : 0;
	bpf_probe_read_user(peer, sizeof(peer), (void *)(connection + writer->peer));
	size = peer[1] < 128 ? peer[1] : 0;
	OPAQUE(size);
	size %= 128;
	return 5 + (bpf_probe_read_user(buffer + 4, size, (void *)peer[0]) ? 0 : size);
}
