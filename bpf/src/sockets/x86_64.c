/* The system calls that matter to a server, on x86-64. */

#define SYSCALL_ARGUMENT_3(regs) ((regs)->r10)
#define SYSCALL_NUMBER(regs) ((regs)->orig_ax)
#define FUNCTION_ARGUMENT_0(regs) ((regs)->di)
#define FUNCTION_ARGUMENT_1(regs) ((regs)->si)
#define FUNCTION_ARGUMENT_3(regs) ((regs)->cx)
#define FUNCTION_RESULT(regs) ((regs)->ax)

enum operation {
	/* How the bytes are passed, for DO_READ and DO_WRITE. */
	AS_VECTOR = 1,
	AS_MESSAGE = 2,
	AS_FILE = 4,
	WITH_FLAGS = 8,
	DO_READ = 1 << 4,
	DO_WRITE = 1 << 5,
	DO_CONNECT = 1 << 6,
	DO_ACCEPT = 1 << 7,
	DO_CLOSE = 1 << 8,
	DO_SHUTDOWN = 1 << 9,
	DO_EPOLL = 1 << 10,
	DO_POLL = 1 << 11,
	DO_SELECT = 1 << 12,
	DO_IO_URING = 1 << 13,
	DO_FUTEX = 1 << 14,
	/* Which argument is the descriptor, if not the first. */
	ON_SECOND = 1 << 15,
	ON_THIRD = 1 << 16,
};

static u32 operation_of(u64 number)
{
	switch (number) {
	case 0: /* read */
		return DO_READ;
	case 19: /* readv */
		return DO_READ | AS_VECTOR;
	case 45: /* recvfrom */
		return DO_READ | WITH_FLAGS;
	case 47: /* recvmsg */
		return DO_READ | AS_MESSAGE | WITH_FLAGS;
	case 1:  /* write */
	case 44: /* sendto */
		return DO_WRITE;
	case 20: /* writev */
		return DO_WRITE | AS_VECTOR;
	case 46: /* sendmsg */
		return DO_WRITE | AS_MESSAGE;
	case 40: /* sendfile */
		return DO_WRITE | AS_FILE;
	case 275: /* splice */
		return DO_WRITE | AS_FILE | ON_THIRD;
	case 42:
		return DO_CONNECT;
	case 43:
	case 288:
		return DO_ACCEPT;
	case 3:
		return DO_CLOSE;
	case 33:  /* dup2 */
	case 292: /* dup3 */
		return DO_CLOSE | ON_SECOND;
	case 48:
		return DO_SHUTDOWN;
	case 232:
	case 281:
	case 441:
		return DO_EPOLL;
	case 7:
	case 271:
		return DO_POLL;
	case 23:
	case 270:
		return DO_SELECT;
	case 202:
		return DO_FUTEX;
	case 426:
		return DO_IO_URING;
	}
	return 0;
}
