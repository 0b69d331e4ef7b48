#pragma once

/* x86-64's DWARF register numbers. */
enum { SP = 7, IP = 16, REGISTERS = 17 };
