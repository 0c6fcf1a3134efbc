#include "kernels/checksum/xxh3.h"

const sw_checksummer sw_checksummer_avx2 = CHECKSUMMER;
