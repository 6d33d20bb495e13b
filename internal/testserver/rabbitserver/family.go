package rabbitserver

import (
	"fmt"
	"strconv"
)

// family is Erlang that finds a queue and then its helpers. Count, unlike AMQP,
// includes the messages that are unacked or being forwarded.
const family = `
	Family = lists:keysort(1,
		[{Suffix, Q} || Q <- rabbit_amqqueue:list(), {resource, _, _, <<%q, Suffix/binary>>} <- [amqqueue:get_name(Q)]]),
	Count = fun(Q) ->
		case amqqueue:get_pid(Q) of
			{_, _} = Member -> {ok, #{machine := #{num_messages := N}}, _} = ra:member_overview(Member), N;
			_ -> [{messages, N}] = rabbit_amqqueue:info(Q, [messages]), N
		end
	end,`

// Unfinished counts the messages of a queue and its helpers that are neither
// acked nor dead. One that is on its way back from a helper can escape the count.
func (s *Server) Unfinished(queue string) (int, error) {
	return s.count(queue, `
		{_, _} = lists:keyfind(<<>>, 1, Family),
		lists:sum([Count(Q) || {Suffix, Q} <- Family, Suffix =/= <<".dlq">>, Suffix =/= <<".lock">>])`)
}

// Unacked counts a queue's own messages, whether or not a consumer holds them.
func (s *Server) Unacked(queue string) (int, error) {
	return s.count(queue, `[N] = [Count(Q) || {<<>>, Q} <- Family], N`)
}

// DeleteEmptyHelpers deletes a queue's lock, and those of its helpers that hold no message.
func (s *Server) DeleteEmptyHelpers(queue string) error {
	_, err := s.count(queue, `
		length([{ok, _} = rabbit_amqqueue:delete(Q, false, false, <<"test">>)
			|| {Suffix, Q} <- Family, Suffix =/= <<>>, Suffix =:= <<".lock">> orelse Count(Q) =:= 0])`)
	return err
}

// count evaluates Erlang that uses [family] and gives a number.
func (s *Server) count(queue, expressions string) (int, error) {
	n, err := s.Eval(fmt.Sprintf(family, queue) + expressions)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(n)
}
