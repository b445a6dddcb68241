// All of latchkey, but for the optional <latchkey/absl.hpp>, <latchkey/asio.hpp> and <latchkey/urcu.hpp>.
#pragma once

#include <latchkey/barrier.hpp>
#include <latchkey/channel.hpp>
#include <latchkey/condition_variable.hpp>
#include <latchkey/countdown.hpp>
#include <latchkey/inspect.hpp>
#include <latchkey/latch.hpp>
#include <latchkey/membarrier.hpp>
#include <latchkey/mutex.hpp>
#include <latchkey/peer.hpp>
#include <latchkey/proc_list.hpp>
#include <latchkey/reactor.hpp>
#include <latchkey/region.hpp>
#include <latchkey/semaphore.hpp>
#include <latchkey/shared_mutex.hpp>
#include <latchkey/spin_lock.hpp>
#include <latchkey/spinning.hpp>
#include <latchkey/wait_any.hpp>
#include <latchkey/wait_label.hpp>
#include <latchkey/wait_set.hpp>
#include <latchkey/waiters.hpp>
#include <latchkey/watermark.hpp>
