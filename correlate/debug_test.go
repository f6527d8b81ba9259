package correlate
import ("testing";"fmt";"math/rand/v2";"os";"strconv")
func TestDebug(t *testing.T){
 seed,_:=strconv.Atoi(os.Getenv("SEED"))
 n := randomNetwork(rand.New(rand.NewPCG(uint64(seed), 1)))
 for _,h:=range n.hosts{fmt.Printf("%+v\n",*h)}
 var keys []uint32
 for range 1 + n.random.IntN(8) { f := randomFlow(n, keys); fmt.Printf("%+v\n",f); n.send(f); keys=append(keys,f.key)}
 for _,f:=range flowsOf(Correlate(n.evidence(), Options{})){ fmt.Println(f.Proto,f.ID,f.Guessed,truthOf(f)); for _,h:=range f.Hops{fmt.Println("    ",h.Host.Name,h.Dir,h.Src,h.Dst,h.TTL,h.Seen)}}
}
