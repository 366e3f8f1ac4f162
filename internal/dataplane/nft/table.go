//go:build linux

package nft

import (
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"fairlead.dev/fairlead/internal/dataplane/ledger"
	"fairlead.dev/fairlead/internal/model"
)

// TableName is the name of the table in each family.
const TableName = "fairlead"

// elementsPerMessage keeps a list of elements within netlink's 64 KiB.
const elementsPerMessage = 256

// table is the table of one family. It exists only while it has work to do.
type table struct {
	dialect
	ipFamily model.Family
	handle   *nftables.Table
	fixed    []chain
	sets     map[setName]*nftables.Set

	elements  map[setName]*ledger.Ledger[string, string]
	numbered  ledger.Ledger[string, struct{}]
	frontends int
	hasNodes  bool
	state     tableState
}

type tableState uint8

const (
	absent tableState = iota
	// damaged has other rules than this version writes.
	damaged
	intact
)

func newTable(family model.Family, overlayPort uint16) *table {
	t := &table{
		dialect:  dialectOf(family),
		ipFamily: family,
		sets:     map[setName]*nftables.Set{},
		elements: map[setName]*ledger.Ledger[string, string]{},
	}
	t.handle = &nftables.Table{Name: TableName, Family: t.family}
	t.fixed = t.chains(overlayPort)
	for _, set := range t.dialect.sets() {
		set.Table = t.handle
		name := setName(set.Name)
		t.sets[name] = set
		if name != setAffinity {
			t.elements[name] = &ledger.Ledger[string, string]{}
		}
	}
	return t
}

// write brings the kernel up to date in one transaction.
func (t *table) write(conn *nftables.Conn) error {
	next := intact
	if t.frontends == 0 && !t.hasNodes {
		next = absent
	}
	if t.state != absent && (t.state == damaged || next == absent) {
		conn.DelTable(t.handle)
	}
	if next == absent {
		t.forget()
	} else if err := t.queue(conn); err != nil {
		return err
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("writing nftables table %s for %s: %w", TableName, t.ipFamily, err)
	}
	if t.state = next; next == intact {
		t.numbered.SettleAll()
		for _, elements := range t.elements {
			elements.SettleAll()
		}
	}
	return nil
}

// forget takes note that the kernel holds nothing.
func (t *table) forget() {
	t.numbered.Observe(nil)
	for _, elements := range t.elements {
		elements.Observe(nil)
	}
}

func (t *table) queue(conn *nftables.Conn) error {
	if t.state != intact {
		t.forget()
		if err := t.queueFrame(conn); err != nil {
			return err
		}
	}
	// A chain must be there before an element names it, and until none does.
	var unused []string
	for change := range t.numbered.Changes() {
		if c, _ := t.numberedChain(change.Key); change.Wanted {
			t.queueChains(conn, c)
		} else {
			unused = append(unused, change.Key)
		}
	}
	for name, elements := range t.elements {
		if err := queueElements(conn, t.sets[name], elements); err != nil {
			return err
		}
	}
	for _, name := range unused {
		conn.DelChain(&nftables.Chain{Table: t.handle, Name: name})
	}
	return nil
}

// queueFrame makes all that does not depend on the Services.
func (t *table) queueFrame(conn *nftables.Conn) error {
	conn.AddTable(t.handle)
	for _, reason := range dropReasons {
		conn.AddObj(&nftables.CounterObj{Table: t.handle, Name: string(reason)})
	}
	for _, set := range t.sets {
		if err := conn.AddSet(set, nil); err != nil {
			return fmt.Errorf("set %s: %w", set.Name, err)
		}
	}
	t.queueChains(conn, t.fixed...)
	return nil
}

func (t *table) queueChains(conn *nftables.Conn, chains ...chain) {
	for i := range chains {
		chains[i].Table = t.handle
		conn.AddChain(&chains[i].Chain)
	}
	for _, c := range chains {
		for _, r := range c.rules {
			conn.AddRule(&nftables.Rule{Table: t.handle, Chain: &c.Chain, Exprs: r, UserData: t.signature(r)})
		}
	}
}

func queueElements(conn *nftables.Conn, set *nftables.Set, elements *ledger.Ledger[string, string]) error {
	var stale, fresh []nftables.SetElement
	for change := range elements.Changes() {
		element := nftables.SetElement{Key: []byte(change.Key)}
		if set.Interval {
			element.Key, element.KeyEnd = element.Key[:set.KeyType.Bytes], element.Key[set.KeyType.Bytes:]
		}
		if change.Present {
			stale = append(stale, element)
		}
		if set.DataType == nftables.TypeVerdict {
			element.VerdictData = &expr.Verdict{Kind: expr.VerdictJump, Chain: change.Value}
		} else {
			element.Val = []byte(change.Value)
		}
		if change.Wanted {
			fresh = append(fresh, element)
		}
	}
	if err := inChunks(conn.SetDeleteElements, set, stale); err != nil {
		return err
	}
	return inChunks(conn.SetAddElements, set, fresh)
}

func inChunks(queue func(*nftables.Set, []nftables.SetElement) error, set *nftables.Set, elements []nftables.SetElement) error {
	for chunk := range slices.Chunk(elements, elementsPerMessage) {
		if err := queue(set, chunk); err != nil {
			return fmt.Errorf("set %s: %w", set.Name, err)
		}
	}
	return nil
}
