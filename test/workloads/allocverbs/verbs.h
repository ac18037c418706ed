/* Each of these ends the program if a verb fails. */
#include <infiniband/verbs.h>

struct ibv_pd *open_domain(const char *device);

/* Registers both buffers, and sends one to the other over a QP that is connected to itself. */
void send_to_self(struct ibv_pd *pd, void *from, void *to, size_t bytes);

/*
 * Makes an SRQ in a parent domain whose allocator is domain_alloc and domain_free, fills it and
 * destroys it. Returns the faults of the posts, by getrusage.
 */
long fill_srq(struct ibv_pd *pd, unsigned depth);
