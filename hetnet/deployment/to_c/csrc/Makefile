# `make` builds libhetnet.a, and checks it against the test vectors. For one class alone: make CLASS=0
# For another machine: make libhetnet.a CC=arm-none-eabi-gcc AR=arm-none-eabi-ar CFLAGS="-Os -mcpu=cortex-m4 ..."
# -ffast-math would remove the checks for readings that are not finite.
CFLAGS ?= -O2
FLAGS = -std=c99 -Wall -Wextra -pedantic $(if $(CLASS),-DHETNET_CLASS=$(CLASS)) $(CFLAGS)
SOURCES = agent.c mailbox.c networks.c packets.c

.PHONY: test libhetnet.a clean

test: libhetnet.a
	$(CC) $(FLAGS) check.c vectors.c libhetnet.a -lm -o check
	./check

libhetnet.a:
	$(CC) $(FLAGS) -c $(SOURCES)
	$(AR) rcs $@ $(SOURCES:.c=.o)

clean:
	rm -f check libhetnet.a $(SOURCES:.c=.o)
