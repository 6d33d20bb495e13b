package transporttest

import "github.com/drover/drover/transport"

func checkGroups(r *rig) {
	c, rival := r.worker(), r.worker()
	if !c.Info().Grouped {
		r.Skip("the queue is not Grouped")
	}
	messages := []transport.Message{message("1"), message("2"), message("3"), message("other")}
	for i := range 3 {
		messages[i].Group = "one"
	}
	r.sendMessages(messages[:3]...)
	first := c.expect("1")[0]
	rival.quiet(moment, "while another worker held its group")
	r.keep(first)
	r.sendMessages(messages[3])
	r.keep(first)
	r.ack(rival.one("other"))
	r.keep(first)
	rival.close()
	r.ack(first)

	r.must("Release", c.expect("2")[0].Release(r.ctx(), transport.History{}))
	r.ack(c.expect("2")...)
	r.ack(c.expect("3")...)
}

func checkExclusive(r *rig) {
	opts := r.opts
	opts.Exclusive = true
	if !r.target.Exclusive {
		r.refused(opts, "Exclusive, which Target says is not honoured,")
		return
	}
	r.send("1", "2", "3", "4", "5")
	active := r.open(opts).prefetch(prefetch)
	held := active.expect("1", "2", "3")
	standby := r.open(opts).prefetch(prefetch)
	r.must("the standby's first Receive", standby.answer().err)
	standby.quiet(moment, "while another consumer was the active one")

	for _, d := range held {
		r.keep(d)
	}
	r.must("Release", held[2].Release(r.ctx(), transport.History{}))
	active.quiet(moment, "after a Release, with other deliveries unsettled")
	standby.quiet(moment/4, "while the active consumer had deliveries unsettled")
	r.must("Release", held[1].Release(r.ctx(), transport.History{}))
	r.ack(held[0])

	// With nothing unsettled, the place may pass to either consumer.
	var got []*transport.Delivery
	if !eventually(func() bool {
		active, standby = standby, active
		result, _ := active.receive(1, moment/4)
		r.must("Receive", result.err)
		got = result.deliveries
		return len(got) > 0
	}) {
		r.Fatalf("the released messages never came back")
	}
	if got[0].ID != "2" {
		r.Fatalf("received %q after a Release, want the first released message, 2", got[0].ID)
	}
	r.ack(got...)
	active.expect("3", "4")
	active.close()
	r.ack(standby.expect("3", "4", "5")...)
}
