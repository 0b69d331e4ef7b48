/*
 * What a file descriptor stands for: a socket's other end, or a file's path. All of it is kernel
 * memory, so any context will do. bpf/descriptors.py turns a description into text.
 */

#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define UNIX_PATH_BYTES 108
#define PATH_DEPTH 20
#define S_IFMT 0170000
#define S_IFSOCK 0140000
#define S_IFREG 0100000
#define S_IFBLK 0060000
#define S_IFDIR 0040000

/* The `struct file` behind a descriptor of `task`, or 0. */
static u64 file_of(u64 task, u32 fd)
{
	u64 table = kernel_word(kernel_word(task + OFFSET_task_struct_files) + OFFSET_files_struct_fdt);

	if (fd >= (u32)kernel_word(table + OFFSET_fdtable_max_fds))
		return 0;
	return kernel_word(kernel_word(table + OFFSET_fdtable_fd) + fd * 8ULL);
}

static u8 descriptor_kind(u64 file)
{
	u32 type = kernel_word(kernel_word(file + OFFSET_file_f_inode) + OFFSET_inode_i_mode) & S_IFMT;

	if (!file)
		return DESCRIPTOR_NONE;
	if (type == S_IFSOCK)
		return DESCRIPTOR_SOCKET;
	return type == S_IFREG || type == S_IFBLK || type == S_IFDIR ? DESCRIPTOR_STORAGE :
								       DESCRIPTOR_OTHER;
}

/* The `struct sock` of a file that is a socket. */
static u64 sock_of(u64 file)
{
	return kernel_word(kernel_word(file + OFFSET_file_private_data) + OFFSET_socket_sk);
}

/* A client's end has no name as a rule, and then the server's stands for the connection. */
static void describe_unix_peer(struct descriptor *description, u64 sock)
{
	u64 address, length;

	if (OPTIONAL_unix_sock_peer < 0) /* Unix sockets are a module here */
		return;
	address = kernel_word(kernel_word(sock + OPTIONAL_unix_sock_peer) + OPTIONAL_unix_sock_addr) ?:
			  kernel_word(sock + OPTIONAL_unix_sock_addr);
	length = (u32)kernel_word(address + OPTIONAL_unix_address_len) - 2ULL; /* less sun_family */
	OPAQUE(length);
	if (length > UNIX_PATH_BYTES)
		return;
	description->length = length;
	OPAQUE(length);
	bpf_probe_read_kernel(description->name, length & 127,
			      (void *)(address + OPTIONAL_unix_address_name + 2));
}

static void describe_socket(struct descriptor *description, u64 sock)
{
	u16 family = kernel_word(sock + OFFSET_sock_common_skc_family);

	description->kind = DESCRIPTOR_SOCKET;
	description->family = family;
	description->port = description->length = description->is_cut = 0;
	if (family == AF_UNIX) {
		describe_unix_peer(description, sock);
	} else if (family == AF_INET || family == AF_INET6) {
		u64 offset = family == AF_INET ? OFFSET_sock_common_skc_daddr :
						 OPTIONAL_sock_common_skc_v6_daddr;

		description->port = __builtin_bswap16(kernel_word(sock + OFFSET_sock_common_skc_dport));
		description->length = family == AF_INET ? 4 : 16;
		bpf_probe_read_kernel(description->name, 16, (void *)(sock + offset));
	}
}

/*
 * The names from the file up to the root of `task`, each with its NUL. For the verifier's sake,
 * DESCRIPTOR_BYTES more must follow `description` in its map's value.
 */
static void describe_path(struct descriptor *description, u64 task, u64 file)
{
	u64 mount = kernel_word(file + OFFSET_file_f_path + OFFSET_path_mnt) - OFFSET_mount_mnt;
	u64 entry = kernel_word(file + OFFSET_file_f_path + OFFSET_path_dentry);
	u64 root = kernel_word(kernel_word(task + OFFSET_task_struct_fs) + OFFSET_fs_struct_root +
			       OFFSET_path_dentry);
	volatile u16 *length = &description->length;

	*length = 0;
	description->is_cut = true;
#pragma nounroll
	for (u32 depth = 0; depth < PATH_DEPTH; depth++) {
		u64 parent = kernel_word(entry + OFFSET_dentry_d_parent), at = *length, size;

		if (entry == root) {
			description->is_cut = false;
			return;
		}
		if (entry == kernel_word(mount + OFFSET_mount_mnt + OFFSET_vfsmount_mnt_root)) {
			entry = kernel_word(mount + OFFSET_mount_mnt_mountpoint);
			parent = kernel_word(mount + OFFSET_mount_mnt_parent);
			if (parent == mount)
				root = entry;
			mount = parent;
			continue;
		}
		if (entry == parent) { /* a pipe, or another file that lies in no directory */
			*length = description->is_cut = 0;
			return;
		}
		size = (u32)kernel_word(entry + OFFSET_dentry_d_name + OFFSET_qstr_len) + 1ULL;
		if (at + size >= DESCRIPTOR_BYTES)
			return;
		*length = at + size;
		OPAQUE(at);
		OPAQUE(size);
		bpf_probe_read_kernel(description->name + at % DESCRIPTOR_BYTES, size % DESCRIPTOR_BYTES,
				      (void *)kernel_word(entry + OFFSET_dentry_d_name + OFFSET_qstr_name));
		entry = parent;
	}
}
