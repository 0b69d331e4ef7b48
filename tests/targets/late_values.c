/* Each call fills one buffer, as recv does, and returns the length. */
#include <stdio.h>
#include <unistd.h>

__attribute__((noipa)) long receive(int number, char *buffer)
{
	usleep(20000);
	return sprintf(buffer, "request %d", number) * (number == 100 ? -1L : 1L);
}

int main(void)
{
	char buffer[32] = "none";

	for (int number = 1; number <= 100; number *= 10)
		receive(number, buffer);
	return 0;
}
