/*
 * What a wait is for. When it begins, its descriptors are noted, and a lone socket is described.
 * The rest is left to the end of a wait that gets a record.
 */

#define POLLFD_BYTES 8
#define SELECT_WORDS 16

static void forget_target(struct wait_target *target)
{
	target->flags = target->descriptor.kind = 0;
	__builtin_memset(target->files, 0, sizeof(target->files));
}

static void note_descriptor(struct wait_target *target, u32 fd)
{
	u64 file = file_of(bpf_get_current_task(), fd);

	target->files[0] = file;
	target->descriptor.kind = descriptor_kind(file);
	target->descriptor.length = 0;
	if (target->descriptor.kind == DESCRIPTOR_SOCKET)
		describe_socket(&target->descriptor, sock_of(file));
}

/* Returns the descriptor, if it is the only one that select() watches, or else -1. */
static u32 lone_selected(struct wait_target *target, u64 count, u64 reads, u64 writes)
{
	u32 last = count - 1;
	u64 top = (user_word(reads + last / 64 * 8) | user_word(writes + last / 64 * 8))
		  << (63 - last % 64);

	if (!(u32)count) {
		target->flags |= TARGET_NOTHING;
		return -1;
	}
	if (top != 1ULL << 63 || last >= SELECT_WORDS * 64)
		return -1;
#pragma nounroll
	for (u32 word = 0; word < SELECT_WORDS - 1; word++) {
		OPAQUE(last);
		if (word >= last / 64)
			break;
		if (user_word(reads + word * 8) | user_word(writes + word * 8))
			return -1;
	}
	return last;
}

/* Returns the descriptor, if it is the only one that poll() watches, or else -1. */
static u32 note_polled(struct wait_target *target, u64 list, u32 count)
{
	if (!count)
		target->flags |= TARGET_NOTHING;
	if (count == 1)
		return user_word(list);
#pragma nounroll
	for (u32 i = 0; i < MAX_POLLED; i++) {
		OPAQUE(count); /* or the two bounds become one countdown, whose end Linux 6.1 cannot see */
		if (i >= count)
			break;
		target->files[i] = file_of(bpf_get_current_task(), user_word(list + i * POLLFD_BYTES));
		target->flags |= TARGET_SEVERAL;
	}
	return -1;
}

/* For the current thread, as it blocks. */
static void note_target(struct wait_target *target, struct pt_regs *regs)
{
	u64 task = bpf_get_current_task(), first = SYSCALL_ARGUMENT_0(regs);
	u32 fd = -1, form = syscall_form(regs);

	if (kernel_word(task + BIT_task_struct_in_iowait / 8) >> BIT_task_struct_in_iowait % 8 & 1)
		target->flags |= TARGET_BLOCK_IO;
	if (form == FORM_FAULT)
		target->flags |= TARGET_FAULT;
	else if (form == FORM_DESCRIPTOR)
		fd = first;
	else if (form == FORM_POLL)
		fd = note_polled(target, first, SYSCALL_ARGUMENT_1(regs));
	else if (form == FORM_SELECT)
		fd = lone_selected(target, first, SYSCALL_ARGUMENT_1(regs), SYSCALL_ARGUMENT_2(regs));
	if (form == FORM_EPOLL) {
		target->files[0] = file_of(task, first);
		target->flags |= TARGET_EPOLL;
	} else if ((s32)fd >= 0) {
		note_descriptor(target, fd);
	}
}

/* Whether it may be up to another thread when the wait ends. */
static bool may_have_holder(struct wait_target *target, struct pt_regs *regs)
{
	return target->descriptor.kind != DESCRIPTOR_SOCKET &&
	       !(target->flags & (TARGET_BLOCK_IO | TARGET_NOTHING)) && syscall_form(regs) != FORM_SLEEP;
}

/* The first file that an epoll instance has ready. */
static u64 ready_in_epoll(struct wait_target *target)
{
	u64 list = kernel_word(target->files[0] + OFFSET_file_private_data) + OFFSET_eventpoll_rdllist;
	u64 first = kernel_word(list);

	if (first == list)
		target->flags |= TARGET_NOTHING;
	return first == list ? 0 : kernel_word(first - OFFSET_epitem_rdllink + OFFSET_epitem_ffd);
}

/* The first socket with something to read. Failing that, the only socket. */
static u64 ready_in_poll(struct wait_target *target, bool by_interrupt)
{
	u64 only = 0, sockets = 0;

#pragma nounroll
	for (u32 i = 0; i < MAX_POLLED; i++) {
		u64 file = target->files[i], queue = sock_of(file) + OFFSET_sock_sk_receive_queue;

		if (descriptor_kind(file) != DESCRIPTOR_SOCKET)
			continue;
		if (kernel_word(queue) != queue)
			return file;
		only = file;
		sockets++;
	}
	/* A thread ends a wait through one of the other descriptors, such as a pipe. */
	return sockets == 1 && by_interrupt ? only : 0;
}

/* `task` has yet to return from the system call, which holds its files. */
static void resolve_target(struct wait_target *target, struct wait_state *wait, u64 task)
{
	u64 file = target->files[0];

	if (target->descriptor.kind == DESCRIPTOR_SOCKET)
		return;
	if (target->flags & TARGET_EPOLL)
		file = ready_in_epoll(target);
	else if (target->flags & TARGET_SEVERAL)
		file = ready_in_poll(target, wait->waker.tid == WOKEN_BY_INTERRUPT);
	target->descriptor.kind = descriptor_kind(file);
	if (target->descriptor.kind == DESCRIPTOR_SOCKET)
		describe_socket(&target->descriptor, sock_of(file));
	else if (file)
		describe_path(&target->descriptor, task, file);
}
