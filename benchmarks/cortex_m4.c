// Runs an export's check.c on QEMU's mps2-an386 board, and counts the instructions. `c_agents.py emulate` builds it.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define REGISTER(address) (*(volatile uint32_t*)(address))

int check(void);
void _start(void);

static void reset(void) {
  REGISTER(0xE000ED88) |= 0xF << 20;  // switches the floating-point unit on
  _start();
}

__attribute__((used, section(".vectors"))) static void (*const vectors[])(void) = {(void (*)(void))0x20008000, reset};

// Under -icount shift=0 an instruction takes 1 ns, and SysTick counts down at the board's 25 MHz.
int main(void) {
  REGISTER(0xE000E014) = 0xFFFFFF;
  REGISTER(0xE000E010) = 5;
  while (!REGISTER(0xE000E018)) continue;
  uint32_t before = REGISTER(0xE000E018);
  int failed = check();
  printf("%lu instructions\n", (unsigned long)(before - REGISTER(0xE000E018)) * 40);
  exit(failed);
}
