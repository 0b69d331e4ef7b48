/* Where HTTP/1 messages begin and end (RFC 9112, section 6). What they say is for the sandbox. */

#define HEAD_STEPS 96
#define BODY_STEPS 128
#define ONES 0x0101010101010101ULL
#define LOWER (0x20 * ONES)
#define WORD(a, b, c, d, e, f, g, h)                                                               \
	((u64)(a) | (u64)(b) << 8 | (u64)(c) << 16 | (u64)(d) << 24 | (u64)(e) << 32 |             \
	 (u64)(f) << 40 | (u64)(g) << 48 | (u64)(h) << 56)
#define FIRST(word, bytes) ((word) & ((1ULL << 8 * (bytes)) - 1))

static void give_up(struct server_thread *thread, struct connection *connection, u64 reason)
{
	count_connection(connection, thread->stretch.pid, reason);
	connection->is_given_up = true;
	thread->transfer.left = 0;
}

/* Whether there are bytes at the transfer's address. If not, it may have more vectors. */
static bool has_piece(struct transfer *transfer)
{
	u64 vector[2] = {0};

	if (!transfer->piece && transfer->left) {
		if (bpf_probe_read_user(vector, sizeof(vector), (void *)transfer->next_vector))
			transfer->left = 0;
		transfer->next_vector += sizeof(vector);
		transfer->address = vector[0];
		transfer->piece = smaller(vector[1], transfer->left);
	}
	return transfer->piece;
}

static void consume(struct transfer *transfer, u64 bytes)
{
	transfer->address += transfer->address ? bytes : 0;
	transfer->piece -= bytes;
	transfer->left -= bytes;
	transfer->is_whole = false;
}

/* Copies the next bytes into the window, after what the message carries over. */
static bool fill_window(struct server_thread *thread, struct message *message)
{
	struct transfer *transfer = &thread->transfer;
	u64 carried = message->state == HEAD ? smaller(message->carried, CARRY_BYTES) : 0;
	u64 size = smaller(transfer->piece, PIECE_BYTES) - 1;

	if (carried)
		bpf_probe_read_kernel(thread->window, CARRY_BYTES, message->carry);
	OPAQUE(size);
	thread->at = thread->carried = carried;
	thread->length = carried + size + 1;
	return !bpf_probe_read_user(thread->window + carried, size % PIECE_BYTES + 1,
				    (void *)transfer->address);
}

/* Up to eight of the window's bytes, and then zeros. */
static u64 first_word(struct server_thread *thread)
{
	return *(u64 *)thread->window & -1ULL >> 8 * (8 - smaller(thread->length, 8));
}

/* Three or more capitals and a space, or as much of that as there is. */
static bool is_method(u64 word, u64 bytes)
{
#pragma unroll
	for (u32 i = 0; i < 8; i++) {
		u8 letter = word >> 8 * i, next = i < 7 ? word >> 8 * (i + 1) : 0;

		if (i == bytes)
			break;
		if (letter == ' ' && i >= 3) /* a path, a URL, `*`, or CONNECT's host */
			return i == 7 || i + 1 == bytes || next == '/' || next == '*' || next == 'h';
		if ((u8)(letter - 'A') >= 26)
			return false;
	}
	return true;
}

static bool is_tls_record(u64 word)
{
	return (u8)(word - 20) < 4 && (u8)(word >> 8) == 3;
}

static void begin_message(struct message *message)
{
	message->state = HEAD;
	message->remaining = message->status = message->carried = 0;
	message->has_length = message->is_chunked = message->has_first_line = false;
}

static void look_for_request(struct server_thread *thread, struct connection *connection)
{
	struct transfer *transfer = &thread->transfer;
	u64 word = first_word(thread), bit = 1ULL << connection->received % 64;

	if ((u8)word == '\r' || (u8)word == '\n') {
		consume(transfer, 1);
	} else if (word == WORD('P', 'R', 'I', ' ', '*', ' ', 'H', 'T')) {
		give_up(thread, connection, UNTIMED_HTTP2);
	} else if (FIRST(word, 6) == WORD('P', 'R', 'O', 'X', 'Y', ' ', 0, 0)) {
		connection->request.state = TRAILER; /* a load balancer's line, which precedes HTTP */
		connection->request.has_first_line = false;
	} else if (is_method(word, transfer->piece)) {
		connection->heads &= ~bit;
		connection->heads |= FIRST(word, 5) == WORD('H', 'E', 'A', 'D', ' ', 0, 0, 0) ? bit : 0;
		connection->wants_tunnel = word == WORD('C', 'O', 'N', 'N', 'E', 'C', 'T', ' ');
		connection->unsent = 0;
		begin_message(&connection->request);
		begin_request(thread, connection);
	} else {
		if (!connection->is_tls && !connection->received && is_tls_record(word))
			connection->is_tls = true;
		else
			count_connection(connection, thread->stretch.pid, UNTIMED_OTHER_PROTOCOL);
		transfer->left = 0;
	}
}

static void look_for_reply(struct server_thread *thread, struct connection *connection)
{
	struct transfer *transfer = &thread->transfer;
	u64 bytes = smaller(transfer->piece, 7);
	bool is_http = !FIRST(first_word(thread) ^ WORD('H', 'T', 'T', 'P', '/', '1', '.', 0), bytes);

	if (connection->answered == connection->received) {
		if (is_http && bytes == 7)
			count_connection(connection, thread->stretch.pid, UNTIMED_REQUEST_UNSEEN);
		transfer->left = 0;
	} else if (is_http) {
		begin_message(&connection->reply);
	} else { /* other protocols have commands in capitals too */
		give_up(thread, connection, UNTIMED_OTHER_PROTOCOL);
	}
}

static u8 *in_window(struct server_thread *thread, u64 at)
{
	OPAQUE(at);
	return thread->window + at % WINDOW_BYTES;
}

static u64 window_word(struct server_thread *thread, u64 at)
{
	return *(u64 *)in_window(thread, at);
}

/* The whole line from `thread->line` to `thread->at`. Returns whether it ends the head. */
static bool note_line(struct server_thread *thread, struct message *message)
{
	u64 line = thread->line, first = window_word(thread, line) | LOWER;
	u64 second = window_word(thread, line + 8) | LOWER, length = thread->at - line;

	thread->line = thread->at;
	if (first == WORD('c', 'o', 'n', 't', 'e', 'n', 't', '-') &&
	    FIRST(second, 7) == WORD('l', 'e', 'n', 'g', 't', 'h', ':', 0))
		thread->length_at = line + 15;
	else if (first == WORD('t', 'r', 'a', 'n', 's', 'f', 'e', 'r') &&
		 second == WORD('-', 'e', 'n', 'c', 'o', 'd', 'i', 'n'))
		message->is_chunked = true;
	else if (first == WORD('t', 'r', 'a', 'c', 'e', 'p', 'a', 'r') &&
		 FIRST(second, 4) == WORD('e', 'n', 't', ':', 0, 0, 0, 0))
		thread->traceparent_at = (thread->traceparent_at & ~0xffffULL) + 0x10000 + line;
	return length <= 2;
}

/* Goes through the window by words, and returns whether the head ends at `thread->at`. */
static bool scan_lines(struct server_thread *thread, struct message *message)
{
#pragma nounroll
	for (int step = 0; step < HEAD_STEPS; step++) {
		u64 word, newlines;

		FORGET();
		if (thread->at >= thread->length)
			break;
		word = window_word(thread, thread->at) ^ '\n' * ONES;
		newlines = (word - ONES) & ~word & 0x80 * ONES;
		if (!newlines) {
			thread->at += 8;
			continue;
		}
		thread->at += (((newlines - 1) ^ newlines) & ONES) * ONES >> 56;
		if (thread->at > thread->length)
			break;
		if (!message->has_first_line) {
			message->has_first_line = true;
			thread->first_line_end = thread->line = thread->at;
		} else if (note_line(thread, message)) {
			return true;
		}
	}
	thread->at = smaller(thread->at, thread->length);
	return false;
}

static void read_length(struct server_thread *thread, struct message *message)
{
	message->has_length = true;
	message->remaining = 0;
#pragma unroll /* as a loop it falls through to its head, which Linux 6.1 takes for a back-edge */
	for (int i = 0; i < 24; i++) {
		u8 letter = *in_window(thread, thread->length_at + i);

		if ((u8)(letter - '0') < 10)
			message->remaining = message->remaining * 10 + letter - '0';
		else if (letter != ' ' && letter != '\t')
			break;
		FORGET();
	}
}

/* The window's bytes from `from` to `to` go on with the request's first line. */
static void keep_request_line(struct server_thread *thread, struct request *request, u64 from, u64 to)
{
	u64 kept = request->event.line_bytes, size = smaller(to - from, REQUEST_LINE_BYTES - kept) - 1;

	OPAQUE(kept);
	OPAQUE(size);
	if (kept >= REQUEST_LINE_BYTES || size >= PIECE_BYTES)
		return;
	bpf_probe_read_kernel(request->event.line + kept, size + 1,
			      thread->window + from % PIECE_BYTES);
	request->event.line_bytes = kept + size + 1;
}

static void end_request_head(struct message *message)
{
	message->state = message->is_chunked ? CHUNK_SIZE : message->remaining ? BODY : WHOLE;
}

static void end_reply_head(struct connection *connection, struct message *message)
{
	u16 status = message->status;

	if (connection->wants_tunnel && status / 100 == 2)
		status = message->status = 101;
	if (status / 100 == 1 && status != 101)
		message->state = IDLE;
	else if (status == 101 || status == 204 || status == 304 ||
		 connection->heads >> connection->answered % 64 & 1)
		message->state = WHOLE;
	else if (message->is_chunked || message->has_length)
		end_request_head(message);
	else
		message->state = UNTIL_CLOSE;
}

static void scan_head(struct server_thread *thread, struct connection *connection,
		      struct message *message)
{
	struct transfer *transfer = &thread->transfer;
	u32 number = transfer->is_write ? connection->answered : connection->received - 1;
	struct request *request;

	thread->line = thread->length_at = thread->traceparent_at = thread->first_line_end = 0;
	thread->was_in_first_line = !message->has_first_line;
	thread->is_head_over = scan_lines(thread, message);
	FORGET();
	consume(transfer, thread->at - thread->carried);
	if (thread->length_at)
		read_length(thread, message);
	if (thread->was_in_first_line && transfer->is_write) {
		u64 digits = window_word(thread, 9) & 0x0f0f0f;

		message->status = (u8)digits * 100 + (u8)(digits >> 8) * 10 + (digits >> 16);
	}
	if ((request = find_request(thread->stretch.pid, request_id(&transfer->key, number)))) {
		if (thread->was_in_first_line && transfer->is_write)
			__builtin_memcpy(request->event.status, thread->window, STATUS_BYTES);
		else if (thread->was_in_first_line)
			keep_request_line(thread, request, thread->carried,
					  thread->first_line_end ?: thread->at);
		if (thread->traceparent_at && !transfer->is_write) {
			request->event.traceparents += thread->traceparent_at >> 16;
			bpf_probe_read_kernel(request->event.traceparent, TRACEPARENT_BYTES,
					      in_window(thread, (u16)thread->traceparent_at));
		}
	}
	if (!thread->is_head_over) {
		message->carried = smaller(thread->at - thread->line, CARRY_BYTES);
		bpf_probe_read_kernel(message->carry, CARRY_BYTES, in_window(thread, thread->line));
		return;
	}
	if (message->is_chunked)
		message->remaining = 0;
	if (transfer->is_write)
		end_reply_head(connection, message);
	else
		end_request_head(message);
}

/* One byte of the lines around chunks. */
static void scan_chunk_byte(struct message *message, u8 letter)
{
	u8 state = message->state, digit = letter - '0', hex = (letter | 0x20) - 'a';

	if (state == CHUNK_SIZE && (digit < 10 || hex < 6)) {
		message->remaining = message->remaining << 4 | (digit < 10 ? digit : hex + 10);
	} else if (letter != '\n') {
		if (state == CHUNK_SIZE)
			message->state = CHUNK_EXTENSION;
		else if (state == TRAILERS && letter != '\r')
			message->state = TRAILER;
	} else if (state == TRAILERS || !message->has_first_line) {
		message->state = WHOLE;
	} else if (state == TRAILER || !message->remaining) {
		message->state = TRAILERS;
	} else {
		message->remaining += 2; /* the line break after the chunk */
		message->state = CHUNK;
	}
}

static void scan_body(struct server_thread *thread, struct connection *connection,
		      struct message *message)
{
	struct transfer *transfer = &thread->transfer;

	if (message->state == UNTIL_CLOSE) {
		transfer->left = 0;
	} else if (message->state == BODY && transfer->left <= message->remaining) {
		message->remaining -= transfer->left;
		message->state = message->remaining ? BODY : WHOLE;
		transfer->left = 0;
	}
#pragma nounroll
	for (int step = 0; step < BODY_STEPS; step++) {
		u64 bytes;
		u8 letter;

		FORGET();
		if (!transfer->left || message->state == WHOLE)
			return;
		if (!has_piece(transfer))
			continue;
		FORGET();
		if (message->state == BODY || message->state == CHUNK) {
			bytes = smaller(transfer->piece, message->remaining);
			consume(transfer, bytes);
			if (!(message->remaining -= bytes))
				message->state = message->state == BODY ? WHOLE : CHUNK_SIZE;
		} else if (bpf_probe_read_user(&letter, 1, (void *)transfer->address)) {
			give_up(thread, connection, UNTIMED_FRAMING_LOST);
			return;
		} else {
			consume(transfer, 1);
			scan_chunk_byte(message, letter);
		}
	}
}

/* Goes through some of the transfer's bytes. Returns whether a request is to be ended. */
static bool scan_bytes(struct server_thread *thread, struct connection *connection)
{
	struct transfer *transfer = &thread->transfer;
	struct message *message = transfer->is_write ? &connection->reply : &connection->request;

	if (transfer->is_write && connection->is_flushing)
		return true;
	if (!has_piece(transfer))
		return false;
	/* The server may have answered without reading the body, or have moved it unseen. */
	if (!transfer->is_write && transfer->is_whole && message->state > HEAD &&
	    connection->answered == connection->received && transfer->piece >= 8 &&
	    FIRST(user_word(transfer->address), 5) == WORD('G', 'E', 'T', ' ', '/', 0, 0, 0))
		message->state = IDLE;
	FORGET();
	/* A failure leaves zeros, as with bytes from a file, and no message begins with those. */
	if (message->state <= HEAD && !fill_window(thread, message) && message->state == HEAD) {
		give_up(thread, connection, UNTIMED_FRAMING_LOST);
		return true;
	}
	FORGET();
	if (message->state == IDLE && transfer->is_write)
		look_for_reply(thread, connection);
	else if (message->state == IDLE)
		look_for_request(thread, connection);
	FORGET();
	if (message->state == HEAD)
		scan_head(thread, connection, message);
	FORGET();
	if (message->state > HEAD)
		scan_body(thread, connection, message);
	FORGET();
	if (connection->is_given_up) /* its requests go, uncounted */
		return true;
	if (message->state != WHOLE)
		return false;
	message->state = IDLE;
	if (!transfer->is_write)
		return false;
	/* With OpenSSL's memory BIOs, the program has yet to write the bytes to the socket. */
	connection->is_flushing = connection->unsent > 0 && message->status != 101 &&
				  connection->received - connection->answered == 1;
	return !connection->is_flushing;
}
