package trace

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"

	"qtrace/internal/enum"
)

// Advice is the third argument of madvise. The numbers are those of
// asm-generic/mman-common.h, which amd64 and arm64 share.
type Advice int32

// The advice that affects RDMA memory.
const (
	AdviceDontNeed       Advice = 4
	AdviceFree           Advice = 8
	AdviceRemove         Advice = 9
	AdviceDontFork       Advice = 10
	AdviceDoFork         Advice = 11
	AdviceWipeOnFork     Advice = 18
	AdviceKeepOnFork     Advice = 19
	AdvicePopulateRead   Advice = 22
	AdvicePopulateWrite  Advice = 23
	AdviceDontNeedLocked Advice = 24
	AdviceGuardInstall   Advice = 102
)

var adviceNames = map[Advice]string{
	0: "NORMAL", 1: "RANDOM", 2: "SEQUENTIAL", 3: "WILLNEED", 4: "DONTNEED", 8: "FREE", 9: "REMOVE",
	10: "DONTFORK", 11: "DOFORK", 12: "MERGEABLE", 13: "UNMERGEABLE", 14: "HUGEPAGE", 15: "NOHUGEPAGE",
	16: "DONTDUMP", 17: "DODUMP", 18: "WIPEONFORK", 19: "KEEPONFORK", 20: "COLD", 21: "PAGEOUT",
	22: "POPULATE_READ", 23: "POPULATE_WRITE", 24: "DONTNEED_LOCKED", 25: "COLLAPSE",
	100: "HWPOISON", 101: "SOFT_OFFLINE", 102: "GUARD_INSTALL", 103: "GUARD_REMOVE",
}

// laterAdvice has the names from the reports of a later qtrace, for the numbers from [math.MinInt32] upwards.
var laterAdvice enum.Later

// String returns the name without MADV_, or the number if it has none.
func (a Advice) String() string {
	if name, ok := adviceNames[a]; ok {
		return name
	}
	if name, ok := laterAdvice.Name(int(a - math.MinInt32)); ok {
		return name
	}
	return strconv.Itoa(int(a))
}

// MarshalText returns the name.
func (a Advice) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText accepts what String returns.
func (a *Advice) UnmarshalText(text []byte) error {
	for advice, name := range adviceNames {
		if name == string(text) {
			*a = advice
			return nil
		}
	}
	number, err := strconv.ParseInt(string(text), 10, 32)
	if err != nil {
		return fmt.Errorf("unknown advice %q", text)
	}
	*a = Advice(number)
	return nil
}

// UnmarshalJSON also accepts a name from a later qtrace, which String then returns.
func (a *Advice) UnmarshalJSON(data []byte) error {
	var name *string
	if err := json.Unmarshal(data, &name); err != nil || name == nil {
		return err
	}
	if a.UnmarshalText([]byte(*name)) == nil {
		return nil
	}
	index, err := laterAdvice.Index("advice", *name)
	if err == nil {
		*a = math.MinInt32 + Advice(index)
	}
	return err
}
