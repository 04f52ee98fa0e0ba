@0xd3b0f6a1c48e5297;
# The messages of a Reprise trace. docs/reference/formats/trace.md describes the file around them.
# A file's first frame holds a Header, and every later one a Frame.

struct Header {
  machine @0 :UInt16;
  # The version of the virtual PC. A reader refuses one that is newer than its own.

  model @19 :Data;
  # The machine's CPUID, MSRs and devices, as JSON. A trace of machine 1 may leave it out.

  engine @1 :Engine;
  profile @2 :List(Setting);

  snapshot @3 :Data;
  # Where the run starts. Images are named by their BLAKE3 hash, of 32 bytes.

  archives @4 :List(Image);
  # What the guest's agent may read, by index.

  job @5 :Data;
  # What the agent is told to do. Only the agent in the snapshot interprets it.

  digestKey @6 :Data;
  # 32 random bytes that the guest never sees.

  disk @12 :Disk;
  # The root disk, if there is one.

  moreDisks @20 :List(Disk);
  # The disks after it. In keyframes all are one volume, in which each begins at a new page.

  pack @13 :Pack;
  # Present in a pack, which needs no image: its keyframes hold all that it reads of them.

  # Replay does not depend on the rest.
  kernel @7 :Image;
  memory @8 :UInt64;       # bytes
  command @9 :List(Text);
  started @10 :UInt64;     # nanoseconds since 1970
  recorder @11 :Text;      # the program and version that wrote the trace
  kernelSlide @14 :UInt64; # how far the kernel's addresses are from those that it was linked at
  part @15 :UInt32;        # from 1 if the recording was rotated, and otherwise 0
  previous @16 :Data;      # from part 2 on, the last link of the part before; in a branch, the hash of its parent
  metadata @17 :List(Note); # what was known at the start, such as a contest session's team and seed
  reachable @18 :Reachable; # whether other hosts could connect to the guest
}

enum Reachable {
  unknown @0;   # the recorder did not say
  no @1;
  yes @2;       # through a published port or a TAP device
}

struct Note {
  # Something that the recorder says of the run. No replay checks it.
  name @0 :Text;
  value @1 :Text;
}

struct Disk {
  image @0 :Image;
  size @1 :UInt64;   # bytes, at most 16 TiB; zeros follow the image
}

struct Pack {
  signer @0 :Data;   # an Ed25519 public key, or nothing
}

enum Engine {
  kvm @0;
  emu @1;
}

struct Image {
  name @0 :Text;
  hash @1 :Data;
}

struct Setting {
  # A matter in which CPUs differ, and the rule that the recording CPU follows in it.
  name @0 :Text;
  rule @1 :Text;
  data @2 :Data;
}

struct Frame {
  union {
    events @0 :List(Event);
    # A batch of at most 65,536.

    keyframe @1 :Keyframe;
    pages @2 :Pages;

    kernel @3 :Data;
    # In a pack, directly after the header: the kernel's symbols and types, for analysis.

    seal @4 :Data;
    # A pack's last frame: the signer's signature of the previous link, or nothing.

    notes @5 :List(Note);
    # What the recorder learned during the run, such as a live verdict. It precedes the run's end.
  }
}

struct Keyframe {
  # The machine's state between two events. A pack, and each part after the first, opens with one and
  # starts there. Any other serves only to resume after a divergence.

  time @0 :UInt64;
  # Nanoseconds since the run began.

  state @1 :Data;
  # The CPU and the devices, as the machine's version defines them.

  pages @2 :UInt64;
  # How many pages the frames that follow hold. At most 2^25.
  # They are the changes since the trace's previous keyframe, or else to the header's images.
  # In a pack they are all that there is, and to read another is an error.
}

struct Pages {
  volume @0 :UInt32;
  # 0 is RAM, 1 the disk, and the archives follow.

  numbers @1 :List(UInt32);
  # Each as its increase over the one before, modulo 2^32.

  contents @2 :Data;
  # 4,096 bytes for each.
}

struct Event {
  elapsed @0 :UInt64;
  # Nanoseconds since the batch's previous event; for its first, since the run began. They are the
  # host's, except in a contest session, which has a clock of its own.

  union {
    input :group {
      # The answer to a device's next question.
      source @1 :Source;
      bytes @2 :Data;
    }

    alarm @3 :UInt64;
    # The shim rang its alarm at this count of clock reads. KVM only.
    # It is stored as the increase over the batch's previous alarm, modulo 2^64.

    moment :group {
      # The recorder stopped the guest at a point, and acted there.
      place @4 :Place;

      count @5 :UInt64;
      # Instructions retired if the place is `retired`, and synchronous points passed otherwise.
      # It is stored as the increase over the batch's previous moment, modulo 2^64.

      rip @6 :UInt64;
      flags @7 :UInt32;

      registers @8 :UInt32;
      # A hash of the general registers and the count of clock reads.

      proof @9 :Fingerprint;
      # Always present at a landmark and at the end.

      packets @15 :List(Data);
      # The Ethernet frames that the guest received as the clock rose. At most 256.

      peers @16 :List(Data);
      # For each of those frames, the client that it came from, if the frame shows another: 4 or 16
      # bytes of address and 2 of port, in network order. Otherwise the entry is empty, or the whole
      # list is. Replay does not depend on it.

      action :union {
        advance :group {
          # The clock rose to the event's time.
          wake @10 :Bool;      # the agent was told that a message waits
          powerButton @17 :Bool;   # the power button was pressed
          card @18 :UInt8;     # the network card that was given the packets, from 0
          vector @11 :UInt8;   # the interrupt that was then delivered, or 0
        }
        check @12 :Void;
        end :group {
          ending @13 :Ending;
          status @14 :UInt8;   # the command's, if it exited
        }
      }
    }
  }
}

enum Source {
  entropy @0;
  wallClock @1;
  message @2;
}

enum Place {
  retired @0;       # an exact count, from the emulator
  synchronous @1;   # directly after a device instruction or HLT
  window @2;        # the first point since then at which an interrupt could be taken
  landmark @3;      # the first point since then that matches the proof
}

enum Ending {
  exited @0;
  failed @1;        # the agent could not set the command up
  poweredOff @2;
  reset @3;
  tripleFault @4;   # only memory and output are proven: AMD's CPUs lose their registers
  stuck @5;         # HLT with interrupts off
  timedOut @6;
  interrupted @7;
  misuse @8;        # the guest gave a device a request that cannot be carried out
  rotated @9;       # the next part goes on from here
  cut @10;          # a pack's window ends here
  panicked @11;     # the kernel said so at the panic port
}

struct Fingerprint {
  registers @0 :List(UInt64);   # exactly 16, in encoding order
  ticks @1 :UInt64;             # clock reads
  float @2 :UInt64;             # a hash of x87 and SSE state
  system @3 :UInt64;            # a hash of selectors, bases, control registers, MSRs and control flags
  output @4 :UInt64;            # a hash of all that the guest has written out
  memorySum @5 :UInt64;
  memoryWeighted @6 :UInt64;

  witnesses @7 :List(Witness);
  # At most 15 words that change from lap to lap, so that most laps need no digest.
}

struct Witness {
  value @0 :UInt64;
  union {
    ram @1 :UInt64;   # a guest-physical address
    fpu @2 :UInt8;    # an index into the FXSAVE image, taken as 64-bit words
  }
}
