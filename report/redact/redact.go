// Package redact replaces the addresses and names in a report, so that it can be shared.
//
// It gets only values: the caller keeps synpath's own sentences apart. Of those values it lets through small numbers and
// the keywords of common tools, and it builds a frame anew from its decoded fields. So a name or an encoding that nobody
// thought of is replaced, not leaked.
package redact

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"net/netip"
)

// Redactor replaces each value by the same stand-in every time. It is not safe for concurrent use.
type Redactor struct {
	cipher     cipher.Block
	addrs      map[netip.Addr]netip.Addr
	vocabulary map[string]bool
	// english is added to the vocabulary while inMessage is set.
	english   map[string]bool
	inMessage bool

	kinds      map[string]Kind   // of the names that were declared, in lower case
	longNames  map[byte][]string // those of them that are more than a word, by their first byte, the longest first
	pseudonyms map[string]string
	issued     map[Kind]int
	texts      map[string]string
}

// New returns a Redactor with a random key, which is kept nowhere.
func New() *Redactor {
	key := make([]byte, 16)
	_, _ = rand.Read(key)          // never fails
	block, _ := aes.NewCipher(key) // fails only for a key of another size
	return &Redactor{
		cipher: block, addrs: map[netip.Addr]netip.Addr{}, vocabulary: wordSet(systemWords),
		kinds: map[string]Kind{}, longNames: map[byte][]string{}, pseudonyms: map[string]string{}, issued: map[Kind]int{},
		texts: map[string]string{}, english: wordSet(messageWords),
	}
}
