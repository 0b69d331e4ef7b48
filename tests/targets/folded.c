/* Two functions that a linker may fold into one, and a third that only has other names. */
volatile int total;

__attribute__((noinline)) int add_apples(int count) { return total += count * 3; }
__attribute__((noinline)) int add_pears(int count) { return total += count * 3; }

#ifdef __cplusplus
extern "C" {
#endif
__attribute__((noinline)) int remove_fruit(int count) { return total -= count; }
int take_fruit(int count) __attribute__((nothrow, weak, alias("remove_fruit")));
#ifdef STRONG_ALIAS
int eat_fruit(int count) __attribute__((nothrow, alias("remove_fruit")));
#else
#define eat_fruit remove_fruit
#endif
#ifdef __cplusplus
}
#endif

int main(int count, char **arguments)
{
	(void)arguments;
	return add_apples(count) + add_pears(count) + take_fruit(count) + eat_fruit(count);
}
