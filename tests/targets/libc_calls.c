/* Runs a wide part of the C library between two int3. */
#include <fnmatch.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int by_text(const void *one, const void *other)
{
	return strcmp(*(char *const *)one, *(char *const *)other);
}

int main(void)
{
	char *words[12], text[128];
	time_t moment = 1700000000;
	int matches = 0;
	regex_t pattern;

	asm volatile("int3");
	if (regcomp(&pattern, "^(a|b)+[0-9]\\.", REG_EXTENDED))
		return 1;
	for (int i = 0; i < 12; i++) {
		snprintf(text, sizeof(text), "%s%.3f %x", i % 3 ? "ab" : "c", i * 0.77, rand());
		words[i] = strdup(text);
	}
	qsort(words, 12, sizeof(*words), by_text);
	for (int i = 0; i < 12; i++) {
		matches += !regexec(&pattern, words[i], 0, NULL, 0) + !fnmatch("a*[0-4]", words[i], 0);
		matches += strtod(words[i] + 2, NULL) > 3;
		free(words[i]);
	}
	regfree(&pattern);
	strftime(text, sizeof(text), "%c", gmtime(&moment));
	asm volatile("int3");
	return !matches;
}
