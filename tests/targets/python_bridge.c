/* For ctypes: native frames between Python's, and a function to be the trigger. */

volatile long calls;

void handle(void (*callback)(void))
{
	callback();
	calls++;
}

void relay(void (*callback)(void))
{
	callback();
	calls += 2;
}

/* Its frame is larger than any copy of a stack, so native unwinding ends here. */
void bulky(void (*callback)(void))
{
	volatile char buffer[65536];

	buffer[0] = 3;
	callback();
	calls += buffer[0];
}
