// SPDX-License-Identifier: GPL-2.0 OR MIT
/* What each object holds until it is destroyed, and the list of it that tests take as the truth. */
#include <linux/hashtable.h>
#include <linux/module.h>
#include <linux/seq_file.h>

#include "standin.h"

struct standin_hold {
	struct hlist_node by_owner, by_key;
	enum { HOLD_ID, HOLD_UMEM, HOLD_DB, HOLD_PAGE, HOLD_LABEL } type;
	struct standin_job job;	/* that made it */
	pid_t pid;
	const char *kind;	/* NULL keeps it off the list */
	u64 addr, len;
	struct ib_umem *umem;
	struct page *page;
};

/* Hashed, so that tests with 100,000 objects measure the tracer and not this driver. */
static DEFINE_HASHTABLE(owners, 12);
static DEFINE_HASHTABLE(keys, 12);	/* doorbells by page, the umems of MRs by lkey */
static DEFINE_MUTEX(holds_lock);
static DEFINE_IDA(ids);
static u64 last_serial;

int standin_read(struct ib_udata *udata, void *req, size_t size)
{
	memset(req, 0, size);
	return ib_copy_from_udata(req, udata, min(size, udata->inlen));
}

int standin_write(struct ib_udata *udata, void *resp, size_t size)
{
	return ib_copy_to_udata(udata, resp, min(size, udata->outlen));
}

static struct standin_hold *new_hold(struct standin_job *job, int type, const char *kind, u64 addr, u64 len)
{
	struct standin_hold *hold;

	if (job->err)
		return NULL;
	hold = kmalloc(sizeof(*hold), GFP_KERNEL);
	if (!hold) {
		job->err = -ENOMEM;
		return NULL;
	}
	*hold = (struct standin_hold){ .type = type, .job = *job, .pid = current->tgid, .kind = kind, .addr = addr, .len = len };
	hash_add(owners, &hold->by_owner, (unsigned long)job->owner);
	return hold;
}

static struct ib_umem *find_db(struct ib_ucontext *context, u64 addr)
{
	struct standin_hold *hold;

	hash_for_each_possible(keys, hold, by_key, addr & PAGE_MASK)
		if (hold->type == HOLD_DB && hold->job.context == context && !((hold->addr ^ addr) & PAGE_MASK))
			return hold->umem;
	return NULL;
}

static void drop(struct standin_hold *hold)
{
	hash_del(&hold->by_owner);
	hash_del(&hold->by_key);
	if (hold->type == HOLD_ID && hold->job.id)
		ida_free(&ids, hold->job.id);
	if (hold->page)
		unpin_user_page(hold->page);
	if (hold->type != HOLD_DB || !find_db(hold->job.context, hold->addr))
		ib_umem_release(hold->umem);
	kfree(hold);
}

int standin_release(void *owner)
{
	struct standin_hold *hold;
	struct hlist_node *next;

	mutex_lock(&holds_lock);
	hash_for_each_possible_safe(owners, hold, next, by_owner, (unsigned long)owner)
		if (hold->job.owner == owner)
			drop(hold);
	mutex_unlock(&holds_lock);
	return 0;
}

/* The lock is held from here to standin_end(). */
struct standin_job standin_change(enum standin_object object, void *owner, struct ib_udata *udata, void *req, size_t size)
{
	struct standin_job job = { .owner = owner, .object = object, .udata = udata };

	job.context = container_of(udata, struct uverbs_attr_bundle, driver_udata)->context;
	job.err = req ? standin_read(udata, req, size) : 0;
	mutex_lock(&holds_lock);
	job.serial = ++last_serial;
	return job;
}

struct standin_job standin_begin(enum standin_object object, void *owner, struct ib_udata *udata, void *req, size_t size)
{
	struct standin_job job = standin_change(object, owner, udata, req, size);
	struct standin_hold *hold = new_hold(&job, HOLD_ID, NULL, 0, 0);
	int id;

	if (!hold)
		return job;
	/* QP numbers 0 and 1 are special. Providers index tables by queue numbers, but not by keys. */
	if (object == STANDIN_MR)
		id = ida_alloc_min(&ids, STANDIN_MAX_ID, GFP_KERNEL);
	else
		id = ida_alloc_range(&ids, 2, STANDIN_MAX_ID - 1, GFP_KERNEL);
	if (id < 0)
		job.err = id;
	else
		job.id = hold->job.id = id;
	return job;
}

bool standin_require(struct standin_job *job, bool valid)
{
	if (!valid && !job->err)
		job->err = -EINVAL;
	return !job->err;
}

static struct ib_umem *fill_hold(struct standin_job *job, struct standin_hold *hold, struct ib_umem *umem, u64 key)
{
	if (IS_ERR(umem)) {
		job->err = PTR_ERR(umem);
		return NULL;
	}
	hash_add(keys, &hold->by_key, key);
	return hold->umem = umem;
}

struct ib_umem *standin_keep(struct standin_job *job, const char *kind, struct ib_umem *umem)
{
	struct standin_hold *hold;

	if (IS_ERR(umem)) {
		job->err = job->err ?: PTR_ERR(umem);
		return NULL;
	}
	hold = new_hold(job, HOLD_UMEM, kind, umem->address, umem->length);
	if (hold)
		return fill_hold(job, hold, umem, job->id);
	ib_umem_release(umem);
	return NULL;
}

/* Where the kernel has peer memory, mlx5 pins everything through that. */
static struct ib_umem *get_umem(struct ib_device *device, u64 addr, u64 len, int access)
{
	typeof(&ib_umem_get_peer) get_peer = device->ops.driver_id == RDMA_DRIVER_MLX5 ? symbol_get(ib_umem_get_peer) : NULL;
	struct ib_umem *umem;

	if (!get_peer)
		return ib_umem_get(device, addr, len, access);
	umem = get_peer(device, addr, len, access, 0);
	symbol_put(ib_umem_get_peer);
	return umem;
}

struct ib_umem *standin_pin(struct standin_job *job, const char *kind, u64 addr, u64 len, int access)
{
	return job->err ? NULL : standin_keep(job, kind, get_umem(job->context->device, addr, len, access));
}

/* Doorbell records share pages. A page is pinned once per context, without write access. */
struct ib_umem *standin_pin_db(struct standin_job *job, u64 addr, u64 len)
{
	struct standin_hold *hold = new_hold(job, HOLD_DB, "doorbell", addr, len);
	u64 page = addr & PAGE_MASK;

	if (!hold)
		return NULL;
	return fill_hold(job, hold, find_db(job->context, page) ?: get_umem(job->context->device, page, PAGE_SIZE, 0), page);
}

/* A doorbell record whose page is pinned for writing, with no umem around it. */
void standin_pin_page(struct standin_job *job, u64 addr, u64 len)
{
	struct standin_hold *hold = new_hold(job, HOLD_PAGE, "doorbell", addr, len);
	struct page *page;

	if (!hold)
		return;
	if (pin_user_pages_fast(addr & PAGE_MASK, 1, FOLL_WRITE | FOLL_LONGTERM, &page) == 1)
		hold->page = page;
	else
		job->err = -EFAULT;
}

void standin_label(struct standin_job *job, const char *kind, u64 addr, u64 len)
{
	if (len)
		new_hold(job, HOLD_LABEL, kind, addr, len);
}

int standin_end(struct standin_job *job, void *resp, size_t size)
{
	struct standin_hold *hold;
	struct hlist_node *next;

	if (!job->err && resp)
		job->err = standin_write(job->udata, resp, size);
	hash_for_each_possible_safe(owners, hold, next, by_owner, (unsigned long)job->owner) {
		bool fresh = hold->job.serial == job->serial;
		bool replaced = !fresh && (hold->type == HOLD_UMEM || hold->type == HOLD_LABEL);

		if (hold->job.owner == job->owner && (job->err ? fresh : replaced))
			drop(hold);
	}
	mutex_unlock(&holds_lock);
	return job->err;
}

struct ib_mr *standin_end_mr(struct standin_job *job)
{
	struct ib_mr *mr = job->owner;

	mr->lkey = mr->rkey = job->id;
	if (!standin_end(job, NULL, 0))
		return mr;
	kfree(mr);
	return ERR_PTR(job->err);
}

struct ib_mr *standin_register(struct ib_mr *mr, struct ib_umem **umem, u64 addr, u64 len,
			       int access, struct ib_udata *udata)
{
	struct standin_job job = standin_begin(STANDIN_MR, mr, udata, NULL, 0);

	*umem = standin_pin(&job, "mr", addr, len, access);
	return standin_end_mr(&job);
}

int standin_reregister(struct ib_mr *mr, struct ib_umem **umem, int flags, u64 addr, u64 len,
		       int access, struct ib_udata *udata)
{
	struct standin_job job;
	struct ib_umem *pinned;

	if (!(flags & IB_MR_REREG_TRANS))
		return 0;
	job = standin_change(STANDIN_MR, mr, udata, NULL, 0);
	pinned = standin_pin(&job, "mr", addr, len, access);
	if (!standin_end(&job, NULL, 0))
		*umem = pinned;
	return job.err;
}

static struct standin_hold *find_umem(struct standin_job *job, u32 key, u64 *addr, u64 *len)
{
	struct standin_hold *hold;

	hash_for_each_possible(keys, hold, by_key, (u64)key)
		if (hold->type == HOLD_UMEM && hold->job.context == job->context && hold->job.id == key) {
			*addr = hold->addr;
			*len = hold->len;
			return hold;
		}
	return NULL;
}

bool standin_find_umem(struct standin_job *job, u32 id, u64 *addr, u64 *len)
{
	return standin_require(job, find_umem(job, id, addr, len));
}

bool standin_claim_mr(struct standin_job *job, u32 key, u64 *addr, u64 *len)
{
	struct standin_hold *hold = find_umem(job, key, addr, len);

	if (hold)
		hold->kind = NULL;
	return standin_require(job, hold);
}

/* As "rdma res" shows it. The core numbers most objects only after the driver has made them. */
static u32 number_of(const struct standin_job *job)
{
	if (job->numbered)
		return job->number;
	switch (job->object) {
	case STANDIN_CQ: return ((struct ib_cq *)job->owner)->res.id;
	case STANDIN_QP: return ((struct ib_qp *)job->owner)->qp_num;
	case STANDIN_SRQ: return standin_srq_number((struct ib_srq *)job->owner);
	case STANDIN_WQ: return ((struct ib_wq *)job->owner)->wq_num;
	case STANDIN_MR: return ((struct ib_mr *)job->owner)->res.id;
	default: return 0;
	}
}

/* debugfs standin/rings: pid, device, object, number, kind, address and length of every live range. */
static int rings_show(struct seq_file *out, void *unused)
{
	static const char *const objects[] = { "cq", "qp", "srq", "wq", "mr", "devx" };
	struct standin_hold *hold;
	int bucket, umems;

	mutex_lock(&holds_lock);
	/* DEVX umems come last, so that the first range to hold an address is the narrowest. */
	for (umems = 0; umems <= 1; umems++)
		hash_for_each(owners, bucket, hold, by_owner)
			if (hold->kind && umems == (hold->job.object == STANDIN_DEVX))
				seq_printf(out, "%d %s %s %u %s %#llx %llu\n", hold->pid, dev_name(&hold->job.context->device->dev),
					   objects[hold->job.object], number_of(&hold->job), hold->kind, hold->addr, hold->len);
	mutex_unlock(&holds_lock);
	return 0;
}

static int rings_open(struct inode *inode, struct file *file)
{
	return single_open(file, rings_show, NULL);
}

const struct file_operations standin_rings_fops = {
	.owner = THIS_MODULE, .open = rings_open, .read = seq_read, .llseek = seq_lseek, .release = single_release,
};
