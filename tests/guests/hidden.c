// Runs an instruction that the machine's CPU lacks, and that KVM cannot record.
int main(void) { __asm__ volatile("monitor" : : "a"(0), "c"(0), "d"(0)); }
