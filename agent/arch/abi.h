/* The DWARF register numbers SP and IP, and REGISTERS, how many there are. */
#include "x86_64/registers.h"
