#!/bin/sh
# Runs one of Debian's programs that choose their code by the CPU. It prints which code that was,
# and then a result. The same script runs on the host, in a chroot.
set -eu
cd "$(dirname "$0")"

case $1 in
numpy)
    OPENBLAS_NUM_THREADS=1 python3 product.py
    ;;
openssl)
    # In this word of CPUID, bit 5 is AVX2.
    features=$(openssl info -cpusettings)
    echo "AVX2 $((${features##*:} >> 5 & 1))"
    openssl speed -seconds 1 -bytes 16384 -evp chacha20 2>/dev/null | grep -o '^ChaCha20'
    ;;
chacha20)
    head -c 500M /dev/zero | openssl enc -chacha20 -K "$(printf %064d 7)" -iv "$(printf %032d 1)" |
        openssl dgst -sha512
    ;;
ffmpeg)
    ffmpeg -nostdin -filter_threads 1 -f lavfi -i testsrc2=duration=10:size=640x360 \
        -c:v libx264 -threads 1 -f md5 - 2>&1 | grep -o '\<AVX2\|MD5=.*'
    ;;
java)
    export LD_LIBRARY_PATH=/usr/lib/jvm/default-java/lib
    java -XX:+PrintFlagsFinal -version 2>&1 | grep -o 'UseAVX *= [0-9]' | tr -s ' '
    java -XX:+UseSerialGC -XX:ActiveProcessorCount=1 Waves.java
    ;;
esac
