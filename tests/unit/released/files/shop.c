/* symfs/srv/shop, which the snapshots name. It is never run. */
void parse(void) {}
void flush(void) {}
void handle(void) { parse(); parse(); flush(); }
void _start(void) { handle(); }
