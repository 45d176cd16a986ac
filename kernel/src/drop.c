// Drops TCP packets for the protected ports from listed sources, and new connections beyond a rate.
//
// Whatever it cannot read in full, such as a fragment or an IPv6 extension header, it passes on:
// the sidecar enforces the same rules. It needs no headers, so that clang alone can build it.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))

enum { XDP_DROP = 1, XDP_PASS = 2 };
enum { HASH = 1, ARRAY = 2, PER_CPU_ARRAY = 6, LRU_HASH = 9, LPM_TRIE = 11, NO_PREALLOC = 1 };
enum { ETHERNET_BYTES = 14, TCP = 6, SYN = 0x02, ACK = 0x10 };
enum { LISTED, TOO_MANY_CONNECTIONS, REASONS };

struct xdp_md {
    u32 data, data_end;
};

struct map {
    u32 type, key_size, value_size, max_entries, flags;
};

// IPv4 is mapped into IPv6.
struct address {
    u32 words[4];
};

struct network {
    u32 prefix;
    struct address address;
};

struct settings {
    // Nanoseconds between two connections from one source, or 0 for no limit.
    u64 interval;
    // How far a source may run ahead of that.
    u64 tolerance;
    // The part of an IPv6 address that names one source.
    struct address mask;
};

SECTION("maps") struct map ports = {HASH, sizeof(u16), sizeof(u8), 64, 0};
SECTION("maps") struct map spared = {LPM_TRIE, sizeof(struct network), sizeof(u8), 131072, NO_PREALLOC};
SECTION("maps") struct map listed = {LPM_TRIE, sizeof(struct network), sizeof(u8), 131072, NO_PREALLOC};
SECTION("maps") struct map settings = {ARRAY, sizeof(u32), sizeof(struct settings), 1, 0};
// For each source, when its bucket is full again.
SECTION("maps") struct map buckets = {LRU_HASH, sizeof(struct address), sizeof(u64), 65536, 0};
SECTION("maps") struct map drops = {PER_CPU_ARRAY, sizeof(u32), sizeof(u64), REASONS, 0};

static void *(*const lookup)(void *map, const void *key) = (void *)1;
static long (*const update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static u64 (*const nanoseconds)(void) = (void *)5;

INLINE int drop(u32 reason) {
    u64 *count = lookup(&drops, &reason);
    if (count) {
        *count += 1;
    }
    return XDP_DROP;
}

// Two CPUs can race here, which lets one more connection through.
INLINE int may_connect(struct address source, int is_ipv6) {
    u32 only = 0;
    const struct settings *limit = lookup(&settings, &only);
    if (!limit || !limit->interval) {
        return 1;
    }
    if (is_ipv6) {
#pragma unroll
        for (int word = 0; word < 4; word++) {
            source.words[word] &= limit->mask.words[word];
        }
    }
    u64 now = nanoseconds();
    u64 *full_at = lookup(&buckets, &source);
    if (!full_at) {
        u64 first = now + limit->interval;
        update(&buckets, &source, &first, 0);
        return 1;
    }
    u64 from = *full_at > now ? *full_at : now;
    if (from - now > limit->tolerance) {
        return 0;
    }
    *full_at = from + limit->interval;
    return 1;
}

SECTION("xdp") int weir_drop(const struct xdp_md *packet) {
    const u8 *frame = (const u8 *)(long)packet->data, *end = (const u8 *)(long)packet->data_end;
    const u8 *ip = frame + ETHERNET_BYTES, *tcp;
    // No IP packet with a TCP header is shorter.
    if (ip + 40 > end) {
        return XDP_PASS;
    }
    struct network source = {128, {{0, 0, 0, 0}}};
    int is_ipv6 = frame[12] == 0x86 && frame[13] == 0xdd;
    if (is_ipv6 && ip[6] == TCP) {
        __builtin_memcpy(&source.address, ip + 8, 16);
        tcp = ip + 40;
    } else if (frame[12] == 0x08 && frame[13] == 0 && ip[9] == TCP && !(ip[6] & 0x1f) && !ip[7]) {
        source.address.words[2] = 0xffff0000;
        __builtin_memcpy(&source.address.words[3], ip + 12, 4);
        tcp = ip + (ip[0] & 0x0f) * 4;
    } else {
        return XDP_PASS;
    }
    if (tcp + 20 > end) {
        return XDP_PASS;
    }
    u16 port = tcp[2] << 8 | tcp[3];
    int is_opening = (tcp[13] & (SYN | ACK)) == SYN;
    if (!lookup(&ports, &port) || lookup(&spared, &source)) {
        return XDP_PASS;
    }
    if (lookup(&listed, &source)) {
        return drop(LISTED);
    }
    return is_opening && !may_connect(source.address, is_ipv6) ? drop(TOO_MANY_CONNECTIONS) : XDP_PASS;
}
