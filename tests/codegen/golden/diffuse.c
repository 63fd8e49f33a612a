#define WIDEST 8
#define PHASES 1
#include "isotach_kernel.h"

static long work(Worker worker) {
  double *q_1 = (double *)ADDRESS(worker, 0L);
  long q_stride1_2 = WHOLE(worker, 2L);
  long q_stride2_3 = WHOLE(worker, 3L);
  double *out_4 = (double *)ADDRESS(worker, 4L);
  long out_stride1_5 = WHOLE(worker, 6L);
  long out_stride2_6 = WHOLE(worker, 7L);
  long domain_0_7 = WHOLE(worker, 8L);
  long domain_1_8 = WHOLE(worker, 9L);
  long domain_2_9 = WHOLE(worker, 10L);
  long origin_q_0_10 = WHOLE(worker, 11L);
  long origin_q_1_11 = WHOLE(worker, 12L);
  long origin_q_2_12 = WHOLE(worker, 13L);
  double nu_13 = REAL(worker, 14L);
  long t14 = THREAD(worker);
  long t15 = THREADS(worker);
  long t16 = 1L % t15;
  _Bool t17 = t16 == 0L;
  long t18 = t15 * 8L;
  _Bool t19 = 1L >= t18;
  _Bool t20 = t17 | t19;
  long t21 = domain_2_9 > 1L ? domain_2_9 : 1L;
  long t22 = t21 % t15;
  _Bool t23 = t22 == 0L;
  _Bool t24 = t21 >= t18;
  _Bool t25 = t23 | t24;
  long t26 = t15 / t15;
  long t27 = t26 * t15;
  long t28 = t27 < t21 ? t27 : t21;
  long t29 = t25 ? t28 : t21;
  long t30 = t20 ? 1L : t29;
  long t31 = t30 % t15;
  _Bool t32 = t31 == 0L;
  _Bool t33 = t30 >= t18;
  _Bool t34 = t32 | t33;
  long t35 = domain_1_8 > 1L ? domain_1_8 : 1L;
  long t36 = t35 % t15;
  _Bool t37 = t36 == 0L;
  _Bool t38 = t35 >= t18;
  _Bool t39 = t37 | t38;
  long t40 = t27 < t35 ? t27 : t35;
  long t41 = t39 ? t40 : t35;
  long t42 = t34 ? 1L : t41;
  long t43 = t30 * t42;
  long t44 = t43 % t15;
  _Bool t45 = t44 == 0L;
  _Bool t46 = t43 >= t18;
  _Bool t47 = t45 | t46;
  long t48 = domain_0_7 >> 6L;
  long t49 = t48 > 1L ? t48 : 1L;
  long t50 = t27 < t49 ? t27 : t49;
  long t51 = t47 ? 1L : t50;
  long t52 = domain_0_7 > 0L ? domain_0_7 : 0L;
  long t53 = t52 + t51;
  long t54 = t53 + (-1L);
  long t55 = t54 / t51;
  long t56 = t55 + 15L;
  long t57 = t56 >> 4L;
  long t58 = t57 * 16L;
  long t59 = domain_1_8 > 0L ? domain_1_8 : 0L;
  long t60 = domain_2_9 > 0L ? domain_2_9 : 0L;
  double t61 = (double)t52;
  double t62 = 16.0 * t61;
  double t63 = (double)t59;
  double t64 = t62 * t63;
  double t65 = (double)t60;
  double t66 = t64 * t65;
  double t67 = 0.0 + t66;
  _Bool t68 = t67 >= 64000000.0;
  _Bool t69 = t67 >= 1000000.0;
  long t70 = t43 * t51;
  long t71 = t70 * t14;
  long t72 = t71 / t15;
  long t73 = t14 + 1L;
  long t74 = t70 * t73;
  long t75 = t74 / t15;
  long t76 = origin_q_1_11 * out_stride1_5;
  long t77 = origin_q_2_12 * out_stride2_6;
  double *out_78 = out_4 + origin_q_0_10;
  double *out_79 = out_78 + t76;
  double *out_80 = out_79 + t77;
  long t81 = origin_q_1_11 * q_stride1_2;
  long t82 = origin_q_2_12 * q_stride2_3;
  double *q_83 = q_1 + origin_q_0_10;
  double *q_84 = q_83 + t81;
  double *q_85 = q_84 + t82;
  for (long i86 = t72; i86 < t75; i86 += 1L) {
    long t87 = i86 % t51;
    long t88 = t87 * t58;
    long t89 = t87 + 1L;
    long t90 = t89 * t58;
    long t91 = t90 < domain_0_7 ? t90 : domain_0_7;
    long t92 = i86 / t51;
    long t93 = t92 % t42;
    long t94 = domain_1_8 * t93;
    long t95 = t94 / t42;
    long t96 = t93 + 1L;
    long t97 = domain_1_8 * t96;
    long t98 = t97 / t42;
    long t99 = t92 / t42;
    long t100 = t99 % t30;
    long t101 = domain_2_9 * t100;
    long t102 = t101 / t30;
    long t103 = t100 + 1L;
    long t104 = domain_2_9 * t103;
    long t105 = t104 / t30;
    _Bool t106 = t102 < t105;
    _Bool t107 = t95 < t98;
    _Bool t108 = t106 & t107;
    _Bool t109 = t88 < t91;
    _Bool t110 = t108 & t109;
    if (t110) {
      long t111 = t91 - t88;
      _Bool t112 = out_stride1_5 == t111;
      _Bool t113 = q_stride1_2 == t111;
      _Bool t114 = t112 & t113;
      _Bool t115 = t111 > 0L;
      _Bool t116 = t114 & t115;
      _Bool t117 = t111 < 1024L;
      _Bool t118 = t116 & t117;
      long t119 = t98 - t95;
      long t120 = out_stride1_5 * t119;
      _Bool t121 = out_stride2_6 == t120;
      _Bool t122 = t118 & t121;
      long t123 = q_stride1_2 * t119;
      _Bool t124 = q_stride2_3 == t123;
      _Bool t125 = t122 & t124;
      long t126 = t111 * t119;
      long t127 = t118 ? t126 : t111;
      _Bool t128 = t127 > 0L;
      _Bool t129 = t125 & t128;
      _Bool t130 = t127 < 1024L;
      _Bool t131 = t129 & t130;
      long t132 = t102 + 1L;
      long t133 = t132 < t105 ? t132 : t105;
      long t134 = t131 ? t133 : t105;
      long t135 = t95 + 1L;
      long t136 = t135 < t98 ? t135 : t98;
      long t137 = t118 ? t136 : t98;
      long t138 = t105 - t102;
      long t139 = t127 * t138;
      long t140 = t131 ? t139 : t127;
      long t141 = t88 + t140;
      _Bool t142 = t88 < t141;
      double *out_143 = out_80 + t88;
      for (long i144 = t102; i144 < t134; i144 += 1L) {
        long t145 = i144 * out_stride2_6;
        double *out_146 = out_143 + t145;
        long t147 = i144 * q_stride2_3;
        double *q_148 = q_85 + t147;
        double *out_149 = out_80 + t145;
        for (long i150 = t95; i150 < t137; i150 += 1L) {
          if (t142) {
            long t151 = i150 * out_stride1_5;
            double *out_152 = out_146 + t151;
            _Bool t153 = SUITS_STREAMING(out_152, t140);
            _Bool t154 = t68 & t153;
            long t155 = UNALIGNED_HEAD(out_152, t140);
            long t156 = i150 + 1L;
            long t157 = t156 * q_stride1_2;
            double *q_158 = q_148 + t157;
            long t159 = i150 * q_stride1_2;
            double *q_160 = q_148 + t159;
            vdouble t161 = BROADCAST(vdouble, 2.0);
            vdouble t162 = BROADCAST(vdouble, nu_13);
            double *out_163 = out_149 + t151;
            EACH_VECTOR_TWICE(i164, t88, t141, t155, ((_Bool)1), {
              long t165 = POINTS(i164);
              vmask t166 = FIRST_LANES(t165);
              _Bool t167 = IS_WHOLE(i164);
              if (t69) {
                PREFETCH(q_158, i164);
              }
              long t168 = i164 + 1L;
              vdouble t169 = LOAD(vdouble, q_160 + t168, t166, t167);
              long t170 = i164 + (-1L);
              vdouble t171 = LOAD(vdouble, q_160 + t170, t166, t167);
              vdouble t172 = t169 + t171;
              vdouble t173 = LOAD(vdouble, q_160 + i164, t166, t167);
              vdouble t174 = t161 * t173;
              vdouble t175 = t172 - t174;
              vdouble t176 = t162 * t175;
              vdouble t177 = t173 + t176;
              STREAM(vdouble, out_163 + i164, t177, t166, t167, t154);
            })
          }
        }
      }
    }
  }
  END_STREAMS(t68);
  return 0L;
}

static double estimate(Worker worker) {
  long domain_0_178 = WHOLE(worker, 8L);
  long domain_1_179 = WHOLE(worker, 9L);
  long domain_2_180 = WHOLE(worker, 10L);
  long t181 = domain_0_178 > 16L ? domain_0_178 : 16L;
  double t182 = (double)t181;
  double t183 = 10.5 * t182;
  long t184 = domain_1_179 > 0L ? domain_1_179 : 0L;
  double t185 = (double)t184;
  double t186 = t183 * t185;
  long t187 = domain_2_180 > 0L ? domain_2_180 : 0L;
  double t188 = (double)t187;
  double t189 = t186 * t188;
  double t190 = 0.0 + t189;
  return t190;
}
